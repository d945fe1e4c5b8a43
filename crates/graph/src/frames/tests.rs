//! Structured graphs run on a small integer interpreter, and random ones also under TensorFlow's rules for dead tensors.

use super::*;
use base::error::ErrorKind;

/// Reads lines of `name Op inputs... ^controls...`. A constant's op is its value, and `Arg` is a parameter.
fn parse(text: &str, fetches: &str) -> Function {
    let lines: Vec<Vec<&str>> = text
        .split(['\n', ';'])
        .map(|line| line.split_whitespace().collect())
        .filter(|w: &Vec<_>| !w.is_empty())
        .collect();
    let mut function = Function::default();
    for words in &lines {
        match words[1].parse::<i32>() {
            Ok(value) => _ = function.graph.add(constant(words[0].into(), value).unwrap()).unwrap(),
            _ if words[1] == "Arg" => _ = function.add_param(words[0], Attrs::new()).unwrap(),
            _ => _ = function.graph.add(Node::new(words[0], words[1], &[], Attrs::new())).unwrap(),
        }
    }
    let edges = |graph: &Graph, words: &[&str]| {
        let (controls, inputs): (Vec<&str>, Vec<&str>) = words.iter().partition(|word| word.starts_with('^'));
        let inputs: Vec<Port> = inputs.iter().map(|name| graph.find_port(name).expect(name)).collect();
        (inputs, controls.iter().map(|name| graph.find(&name[1..]).expect(name)).collect::<Vec<_>>())
    };
    for (id, words) in (0..).map(NodeId).zip(&lines) {
        let (inputs, controls) = edges(&function.graph, &words[2..]);
        let node = function.graph.node_mut(id);
        (node.inputs, node.controls) = (inputs.into(), controls);
    }
    (function.results, function.effects) = edges(&function.graph, &fetches.split_whitespace().collect::<Vec<_>>());
    function
}

fn arithmetic(node: &Node, x: &[i64]) -> Vec<i64> {
    vec![match (&*node.op, node.attrs.get("value")) {
        (_, Some(Attr::Tensor(value))) => {
            value.values::<bool>().map_or_else(|_| value.view().to_i64s().unwrap()[0], |v| v[0].into())
        }
        ("Identity" | "RefIdentity" | "Log", _) => x[0],
        ("Add", _) => x[0].wrapping_add(x[1]),
        ("Less", _) => (x[0] < x[1]).into(),
        ("Odd", _) => x[0] & 1,
        ("NoOp", _) => 0,
        _ => panic!("{node} is left over"),
    }]
}

type Log = Vec<(Arc<str>, i64)>;

/// Runs a structured function, in which `Log` is an effect. A node named `slow` runs last, so that a lost edge shows.
fn call(function: &Function, args: &[Option<i64>], log: &mut Log) -> Option<Vec<Option<i64>>> {
    assert_eq!(args.len(), function.params.len());
    let mut values = vec![Vec::new(); function.graph.len()];
    function.params.iter().zip(args).for_each(|(id, &arg)| values[id.index()] = vec![arg]);
    for id in function.order(|node| node.name.starts_with("slow")).unwrap() {
        let node = &function.graph[id];
        let mut x: Vec<Option<i64>> = node.inputs.iter().map(|p| values[p.node.index()][p.index as usize]).collect();
        let scope = |name| node.attrs.get(name).unwrap().functions().next().unwrap();
        values[id.index()] = match &*node.op {
            Function::PARAM => continue,
            "FakeParam" => vec![None],
            "Assert" => (x[0] != Some(0)).then(Vec::new)?,
            "StatefulPartitionedCall" => call(scope("f"), &x, log)?,
            "If" => call(scope(if x[0].unwrap() != 0 { "then_branch" } else { "else_branch" }), &x[1..], log)?,
            "While" => {
                while call(scope("cond"), &x, log)?[0].unwrap() != 0 {
                    x = call(scope("body"), &x, log)?;
                }
                x
            }
            op => {
                let x: Vec<i64> = x.into_iter().map(|value| value.expect("a missing value is read")).collect();
                if op == "Log" {
                    log.push((node.name.clone(), x[0]));
                }
                arithmetic(node, &x).into_iter().map(Some).collect()
            }
        };
    }
    Some(function.results.iter().map(|port| values[port.node.index()][port.index as usize]).collect())
}

fn run(function: &Function, args: &[i64]) -> (Option<Vec<i64>>, Log) {
    let mut log = Log::new();
    let results = call(function, &args.iter().copied().map(Some).collect::<Vec<_>>(), &mut log);
    (results.map(|values| values.into_iter().map(Option::unwrap).collect()), log)
}

fn structured(text: &str, fetches: &str) -> Function {
    structure(parse(text, fetches)).unwrap()
}

fn results(function: &Function, args: &[i64]) -> Vec<i64> {
    run(function, args).0.unwrap()
}

fn logged(function: &Function, args: &[i64]) -> String {
    run(function, args).1.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

fn count(function: &Function, op: &str) -> usize {
    function.graph.iter().filter(|(_, node)| &*node.op == op).count()
}

/// A loop whose nodes start with `name`. Its counter `i` runs from `first` up to `bound`, and leaves as `x`.
fn counter(name: &str, first: &str, bound: &str) -> String {
    let rest = "#m Merge #e #next; #less Less #m #n; #c LoopCond #less; #s Switch #m #c; #i Identity #s:1
                #one 1 ^#i; #add Add #i #one; #next NextIteration #add; #x Exit #s;";
    format!("#e Enter {first}; #n Enter {bound}; {rest}").replace('#', name)
}

#[test]
fn only_control_edges_tell_constant_branches_apart() {
    let text = "p Arg; s Switch p p; t Identity s:1; f Identity s; a 7 ^t; b 9 ^f; m Merge b a";
    let function = structured(text, "m m:1");
    assert_eq!((results(&function, &[1]), results(&function, &[0])), (vec![7, 1], vec![9, 0]));
    assert_eq!(count(&function, "If"), 1);
}

#[test]
fn copies_of_a_predicate_share_an_if() {
    let text = "p Arg; x Arg; q Identity p; r Identity p; s Switch x q; t Switch x r; a Add s:1 s:1; m Merge a t";
    let function = structured(text, "m");
    assert_eq!((results(&function, &[1, 4]), results(&function, &[0, 4])), (vec![8], vec![4]));
    assert_eq!((count(&function, "If"), count(&function, "Assert")), (1, 0));
}

#[test]
fn a_later_branch_reads_an_earlier_one() {
    let text =
        "p Arg; x Arg; s Switch x p; a Add s:1 s:1; m Merge s a; y Add m m; g Switch y p; b Add g:1 a; z Merge g b";
    let function = structured(text, "z");
    assert_eq!((results(&function, &[1, 1]), results(&function, &[0, 1])), (vec![6], vec![2]));
    assert_eq!(count(&function, "If"), 2);
}

#[test]
fn a_dead_fetch_fails_and_a_dead_target_does_not_run() {
    let text = "p Arg; x Arg; s Switch x p; l Log s:1";
    assert_eq!(run(&structured(text, "l"), &[0, 5]).0, None);
    assert_eq!(results(&structured(text, "l"), &[1, 5]), [5]);
    assert_eq!(run(&structured(text, "^l"), &[0, 5]), (Some(vec![]), vec![]));
    assert_eq!(logged(&structured(text, "^l"), &[1, 5]), "l=5");
}

#[test]
fn the_counter_stays_plain() {
    let function = structured(&format!("n Arg; z 0; {}", counter("a", "z", "n")), "ax");
    assert_eq!((results(&function, &[5]), results(&function, &[-1])), (vec![5], vec![0]));
    let (_, node) = function.graph.iter().find(|(_, node)| &*node.op == "While").unwrap();
    let scopes: Vec<_> = node.functions().collect();
    assert!(scopes[0].graph.find("aless").is_some() && scopes[1].graph.find("aadd").is_some());
    assert_eq!(node.inputs.len(), 2);
}

#[test]
fn loops_nest_follow_each_other_and_die_in_branches() {
    let sum = "se Enter z; sm Merge se sn; ss Switch sm ac; sa Add ss:1 bx; sn NextIteration sa; sx Exit ss; bz 0 ^ai;";
    let loops = [counter("a", "z", "g:1"), counter("b", "bz", "ai"), counter("c", "z", "m")].concat();
    let function = structured(&format!("p Arg; n Arg; z 0; g Switch n p; m Merge g sx; {sum} {loops}"), "cx");
    assert_eq!((results(&function, &[1, 5]), results(&function, &[0, 5])), (vec![10], vec![5]));
}

#[test]
fn an_inner_loop_captures_through_a_plain_outer_loop() {
    let outer = counter("a", "z", "n").replace("Add ai aone", "Add ai bx");
    let function = structured(&format!("n Arg; z 0; {outer} {}", counter("b", "aone", "an")), "ax");
    assert_eq!((results(&function, &[3]), count(&function, "StatefulPartitionedCall")), (vec![3], 0));
}

#[test]
fn the_condition_runs_once_a_test_even_if_the_body_reads_it() {
    let text = "n Arg; z 0; e Enter z; k Enter n; m Merge e next; head Log m; less Less head k; c LoopCond less
                s Switch m c; i Identity s:1; one 1 ^i; add Add SOURCE one; slow Log i; next NextIteration add ^slow
                x Exit s";
    for source in ["i", "head"] {
        let function = structured(&text.replace("SOURCE", source), "x");
        assert_eq!(logged(&function, &[2]), "head=0 slow=0 head=1 slow=1 head=2");
        assert_eq!(logged(&function, &[0]), "head=0");
    }
}

#[test]
fn control_edges_cross_frames_and_triggers_outlive_dead_inputs() {
    let inside = "odd Odd ai; s Switch ai odd; l Log s:1; t ControlTrigger ^l;";
    let frame = counter("a", "z ^slow", "n").replace("NextIteration aadd", "NextIteration aadd ^t");
    let function = structured(&format!("n Arg; z 0; last Log n ^ax; slow Log z; {inside} {frame}"), "^last");
    assert_eq!(logged(&function, &[4]), "slow=0 l=1 l=3 last=4");
}

#[test]
fn a_variable_needs_no_switch_and_tells_its_first_trip() {
    let text = "n Arg; z 0; ve Enter n; vm Merge ve vn; vn NextIteration l; l Log vm:1 ^ai; w Enter n; wm Merge w;";
    let frame = counter("a", "z", "n").replace("Less am an", "Less am wm ^vm");
    assert_eq!(logged(&structured(&format!("{text} {frame}"), "ax"), &[3]), "l=0 l=1 l=1");
}

#[test]
fn nested_functions_are_structured_too() {
    let callee = Arc::new(parse(&format!("n Arg; z 0; {}", counter("a", "z", "n")), "ax"));
    let mut caller = parse("n Arg; f StatefulPartitionedCall n", "f");
    caller.graph.node_mut(NodeId(1)).attrs.set("f", callee);
    assert_eq!(results(&structure(caller).unwrap(), &[3]), [3]);
}

#[test]
fn malformed_frames_name_a_node() {
    let frame = format!("n Arg; z 0; {}", counter("a", "z", "n"));
    for (text, fetch, culprit) in [
        (frame.clone(), "aadd", "aadd"),
        (frame.replace("Add ai aone", "Add ai z"), "ax", "aadd"),
        (frame.replace("Exit as", "Exit as:1"), "ax", "ax"),
        (frame.replace("ac LoopCond", "ac Identity"), "ax", "anext"),
        (frame.replace("Switch am ac", "Switch am"), "ax", "as"),
        (frame.replace("Identity as:1", "Identity as:2"), "ax", "as"),
        (frame.replace("Merge ae anext", "Merge anext anext"), "ax", "am"),
        ("n Arg; x Exit n".into(), "x", "x"),
        ("n Arg; m Merge n i; i Identity m".into(), "i", "m"),
    ] {
        let error = structure(parse(&text, fetch)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Graph);
        assert!(error.message().contains(&format!("\"{culprit}\"")), "{error}");
    }
}

#[test]
fn long_chains_are_fine_and_deep_nests_are_refused() {
    let link = |k: usize| format!("s{k} Switch m{k} p; a{k} Add s{k}:1 p; m{} Merge s{k} a{k};", k + 1);
    let function = structured(&format!("p Arg; m0 0; {}", (0..5000).map(link).collect::<String>()), "m5000");
    assert_eq!((results(&function, &[1]), count(&function, "If")), (vec![5000], 5000));
    for level in ["q# Odd v#; v+ Switch v# q#;", "v+ Enter v#;"] {
        let level = |k: usize| level.replace('#', &k.to_string()).replace('+', &(k + 1).to_string());
        let deep = parse(&format!("v0 Arg; {}", (0..100).map(level).collect::<String>()), "v100");
        assert_eq!(structure(deep).unwrap_err().kind(), ErrorKind::Limit);
    }
}

/// Runs an acyclic function as TensorFlow does.
fn run_with_dead_tensors(function: &Function, args: &[i64]) -> (Option<Vec<i64>>, Log) {
    let mut values: Vec<Option<Vec<Option<i64>>>> = vec![None; function.graph.len()];
    let read =
        |values: &[Option<Vec<Option<i64>>>], port: &Port| values[port.node.index()].as_ref()?[port.index as usize];
    let mut log = Log::new();
    for id in function.order(|_| false).unwrap() {
        let node = &function.graph[id];
        let x: Vec<Option<i64>> = node.inputs.iter().map(|port| read(&values, port)).collect();
        let waits = node.controls.iter().all(|id| values[id.index()].is_some());
        let alive = x.iter().copied().collect::<Option<Vec<i64>>>().filter(|_| waits);
        values[id.index()] = match &*node.op {
            Function::PARAM => Some(vec![Some(args[id.index()])]),
            "Merge" => x.iter().position(Option::is_some).map(|at| vec![x[at], Some(at as i64)]),
            "ControlTrigger" => Some(Vec::new()),
            "Switch" => alive.map(|x| vec![(x[1] == 0).then_some(x[0]), (x[1] != 0).then_some(x[0])]),
            op => alive.map(|x| {
                log.extend((op == "Log").then(|| (node.name.clone(), x[0])));
                arithmetic(node, &x).into_iter().map(Some).collect()
            }),
        };
    }
    (function.results.iter().map(|port| read(&values, port)).collect(), log)
}

#[test]
fn random_switches_and_merges_keep_their_meaning() {
    for seed in 0..1500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut text = String::from("n0 Arg; n1 Arg; n2 Arg;");
        let mut ports: Vec<String> = (0..3).map(|k| format!("n{k}")).collect();
        let len = rng.usize(5..24);
        for k in 3..len {
            let [a, b, c] = [(); 3].map(|()| ports[rng.usize(..ports.len()).max(rng.usize(..ports.len()))].clone());
            let (line, outputs) = match rng.usize(..13) {
                0..3 => (format!("Switch {a} n{}", rng.usize(..3)), 2),
                3 => (format!("Switch {a} {b}"), 2),
                4 | 5 => (format!("Merge {a} {b}"), 2),
                6 => (format!("Merge {a} {b} {c}"), 2),
                7 => (format!("Add {a} {b}"), 1),
                8 => (format!("Identity {a}"), 1),
                9 => (format!("{} ^n{}", k % 3, rng.usize(..k)), 1),
                10 => (format!("ControlTrigger ^n{}", rng.usize(..k)), 0),
                _ => (format!("Log {a}"), 1),
            };
            let control = if rng.usize(..4) == 0 { format!("^n{}", rng.usize(..k)) } else { String::new() };
            text += &format!("n{k} {line} {control};");
            ports.extend((0..outputs).map(|index| format!("n{k}:{index}")));
        }
        let source = parse(&text, &format!("{} ^n{} ^n{}", ports[ports.len() - 1], len - 1, len - 2));
        let function = structure(source.clone()).unwrap();
        for bits in 0..8 {
            let args = [bits & 1, bits & 2, bits & 4];
            let ((wanted, mut effects), (got, mut log)) =
                (run_with_dead_tensors(&source, &args), run(&function, &args));
            assert_eq!(got, wanted, "{text} on {args:?}");
            effects.sort();
            log.sort();
            assert!(got.is_none() || log == effects, "{text} on {args:?}");
        }
    }
}
