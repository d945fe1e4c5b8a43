//! Sequences of C calls. Every pointer is valid for the counts beside it; all else is drawn from the input.
#![no_main]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use graphstate::graph::OpSignature;
use graphstate::{ErrorKind, Limit, ops};
use libfuzzer_sys::fuzz_target;

type Call = fn(&mut Draw<'_>) -> i32;

static CALLS: &[(&str, Call)] = include!(concat!(env!("OUT_DIR"), "/calls.rs"));
static OPS: LazyLock<Vec<&OpSignature>> = LazyLock::new(|| ops::families().into_iter().flat_map(|it| it.1).collect());

unsafe extern "C" {
    fn gs_last_error() -> *const c_char;
    fn gs_state_set_limit(state: i64, limit: i32, value: i64) -> i32;
    fn gs_state_destroy(state: i64) -> i32;
}

/// The most items that a count asks for, and the words behind every pointer.
const ITEMS: usize = 4;
const WORDS: usize = 64;

/// The calls that every sequence starts with, so that later ones have something to work on.
const OPENING: &str = "state_create attrs_create scalar constant variable_create_from op2 plan_create plan_fetch_tensor \
                       scope_register scope_register scope_attach_op repository_create layer_create";

const KINDS: &[&str] = &["state", "plan", "tensor", "attrs", "layer", "repository", "parameter", "picture", "profile"];
const COMMON_OPS: &[&str] = &["AddV2", "Mul", "Less", "MatMul", "Tanh", "Sum", "Identity", "Assign", "Reshape", "add"];
const NAMES: &[&str] = &["a", "b", "", "a:0", "a/b", "^a", "Const", "variables", "a/input1", "axis", "T", "shape", "é"];
const LAYERS: &[&str] = &["affine", "tanh", "duplicate", "combiner", "lstm", "gru", "concat", "dropout", "softmax"];
const PORTS: &[&str] = &["<input>[1]", "<output>[1]", "a[1]", "a[2]", "b[1]", "b[2]", "<input>[2]", "a[0]"];

struct Draw<'a> {
    input: &'a [u8],
    function: &'static str,
    folder: &'a str,
    /// The ids that calls have given, by kind.
    ids: HashMap<&'static str, Vec<i64>>,
    /// What this call's pointers point at, with the kind of the ids that the call writes there.
    words: Vec<(Vec<i64>, Option<&'static str>)>,
    texts: Vec<CString>,
}

impl Draw<'_> {
    fn byte(&mut self) -> usize {
        self.input.split_off_first().map_or(0, |&byte| byte.into())
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        let high = if choices.len() > 256 { self.byte() } else { 0 };
        choices[(high << 8 | self.byte()) % choices.len()]
    }

    fn float(&mut self) -> f64 {
        self.pick(&[0.0, 0.5, 1.0, 3.0, -1.0, 1e30, f64::NAN, f64::INFINITY])
    }

    fn integer(&mut self, name: &str) -> i64 {
        match name {
            "capacity" | "bytes" => self.pick(&[WORDS as i64, 0, 1, 4, -1]),
            _ if name.ends_with("count") || name.starts_with("rank") => self.pick(&[1, 0, 2, 3, ITEMS as i64, -1]),
            "dtype" => self.pick(&[1, 1, 1, 1, 1, 1, 3, 3, 10, 2, 9, 19, 8, 4, 7, 20, 21, 0]),
            "value" if self.function == "gs_state_set_limit" => self.pick(&[0, 1, 2, 20, 4096, -1]),
            _ => match self.byte() {
                small @ 0..200 => (small as i64 + 1) % 5 - 1,
                middling @ 200..248 => middling as i64 - 200,
                _ => self.pick(&[i64::MAX, i64::MIN, 1 << 31, (1 << 31) - 1, 1 << 20, 1 << 40, -70]),
            },
        }
    }

    /// Mostly one of the latest of its kind.
    fn id(&mut self, kind: &str) -> i64 {
        let back = self.byte();
        let kind = if back == 255 { self.pick(KINDS) } else { kind };
        let Some(ids) = self.ids.get(kind).filter(|_| back < 240 && (kind != "attrs" || back > 0)) else { return 0 };
        ids[ids.len() - 1 - (back * back / 256 * back / 4096) % ids.len()]
    }

    fn text(&mut self, name: &str) -> i64 {
        let text = match name {
            "path" | "folder" | "prefix" if !self.function.starts_with("gs_layer") => {
                [self.folder, self.pick(&["a", "b"])].join("/")
            }
            "op" if self.byte() < 192 => self.pick(COMMON_OPS).into(),
            "op" => self.pick(&OPS).name.into(),
            "kind" => self.pick(LAYERS).into(),
            "port" => self.pick(PORTS).into(),
            _ if self.function.starts_with("gs_attrs") && self.byte() >= 128 => {
                self.pick(&OPS).attrs.first().map_or("", |attr| attr.name).into()
            }
            _ => self.pick(NAMES).into(),
        };
        self.texts.push_mut(CString::new(text).unwrap()).as_ptr() as i64
    }

    fn keep(&mut self, mut words: Vec<i64>, kind: Option<&'static str>) -> i64 {
        words.resize(WORDS, 0);
        self.words.push_mut((words, kind)).0.as_mut_ptr() as i64
    }

    fn array<const N: usize>(&mut self, item: impl Fn(&mut Self) -> [i64; N]) -> i64 {
        let words = (0..ITEMS).flat_map(|_| item(self)).collect();
        self.keep(words, None)
    }

    /// Two `int32_t`s.
    fn pair(&mut self, low: &str, high: &str) -> i64 {
        self.integer(low) & 0xffff_ffff | self.integer(high) << 32
    }

    fn view(&mut self) -> [i64; 3] {
        let (layout, fill) = (self.byte(), self.pick(&[0, 1, 0x3f80_0000_3f80_0000, 2 << 32 | 2, -1]));
        let shape = vec![[2, 1, 3, 0][layout / 4 % 4], [2, 1, 3, -1][layout / 16 % 4], 2];
        [
            self.keep(vec![fill; WORDS], None),
            self.keep(shape, None),
            (layout as i64 % 4) | (self.integer("dtype") << 32),
        ]
    }

    fn argument(&mut self, ty: &str, name: &str) -> i64 {
        let kind = |ty: &str| KINDS.iter().copied().find(|kind| ty.strip_prefix("gs_") == Some(kind));
        let real = |draw: &mut Self| draw.float().to_bits() as i64;
        match ty {
            "int64_t" => self.integer(name),
            "gs_shape_rule" | "gs_compute" => 0,
            _ if kind(ty).is_some() => self.id(&ty["gs_".len()..]),
            "const char *" => self.text(name),
            "const char *const *" => self.array(|draw| [draw.text(name)]),
            "const void *const *" => self.array(|draw| [draw.keep(Vec::new(), None)]),
            "const int64_t *" => self.array(|draw| [draw.integer(name)]),
            "const int32_t *" | "const gs_arg *" => self.array(|draw| [draw.pair(name, name)]),
            "const gs_tensor *" => self.array(|draw| [draw.id("tensor")]),
            "const gs_view *" => self.array(Self::view),
            "const gs_connection *" => self.array(|draw| [draw.text("port"), draw.text("port"), draw.integer("time")]),
            "const gs_initialiser *" => {
                let words = vec![self.integer("kind"), real(self), real(self), self.integer("seed"), self.id("tensor")];
                self.keep(words, None)
            }
            "const gs_optimiser *" => {
                let mut words = vec![self.pair("kind", "clip"), real(self), self.id("tensor"), self.id("tensor")];
                words.resize(WORDS, real(self));
                self.keep(words, None)
            }
            _ => self.keep(Vec::new(), kind(ty.trim_end_matches(" *"))),
        }
    }

    fn call(&mut self, (function, call): (&'static str, Call), states: &Mutex<Vec<i64>>) {
        self.function = function;
        let status = call(self);
        // SAFETY: the message is never null, and lasts until this thread's next failure.
        assert!(status != ErrorKind::Internal as i32, "{function}: {:?}", unsafe { CStr::from_ptr(gs_last_error()) });
        for (words, kind) in self.words.drain(..) {
            let Some(kind) = kind else { continue };
            for id in words.into_iter().filter(|&id| id != 0) {
                self.ids.entry(kind).or_default().push(id);
                if kind == "state" {
                    for (limit, value) in [(Limit::Memory, 16 << 20), (Limit::Nodes, 4096)] {
                        // SAFETY: it takes no pointer.
                        unsafe { gs_state_set_limit(id, limit as i32, value) };
                    }
                    states.lock().unwrap().push(id);
                }
            }
        }
    }

    fn call_named(&mut self, name: &str, states: &Mutex<Vec<i64>>) {
        CALLS.iter().filter(|call| call.0 == name).for_each(|&call| self.call(call, states));
    }
}

fn make_calls(input: &[u8], states: &Mutex<Vec<i64>>) {
    let folder = tempfile::tempdir().unwrap();
    let (folder, (ids, words, texts)) = (folder.path().to_str().unwrap(), Default::default());
    let mut draw = Draw { input, function: "", folder, ids, words, texts };
    OPENING.split(' ').for_each(|name| draw.call_named(&format!("gs_{name}"), states));
    while !draw.input.is_empty() {
        let call = draw.pick(CALLS);
        draw.call(call, states);
    }
    for kind in KINDS {
        for id in draw.ids.remove(kind).unwrap_or_default() {
            draw.ids.insert(kind, vec![id]);
            draw.input = &[1];
            draw.call_named(&format!("gs_{kind}_destroy"), states);
        }
    }
}

// A loop may be endless, and destroying its state must then end it.
fuzz_target!(|input: &[u8]| {
    let (states, (alive, ended)) = (&Mutex::new(Vec::new()), mpsc::channel::<()>());
    std::thread::scope(|scope| {
        let caller = scope.spawn(move || (make_calls(input, states), drop(alive)));
        while ended.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
            // SAFETY: it takes no pointer.
            states.lock().unwrap().drain(..).for_each(|state| _ = unsafe { gs_state_destroy(state) });
        }
        // Unlike the scope's end, this waits for the thread's destructors, which free its default state.
        caller.join().unwrap();
    });
});
