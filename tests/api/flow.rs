//! Loops, branches, lists and variables.

use crate::sketch::{check, check_fails, frame, function, run, state};

#[test]
fn loop_variables_change_all_at_once() {
    let args = "i Arg; a Arg; b Arg;";
    let library = [
        ("cond", function(&format!("{args} ten 10; go Less i ten"), "go", &[])),
        ("body", function(&format!("{args} one 1; j AddV2 i one; sum AddV2 a b"), "j b sum", &[])),
    ];
    check(&state("zero 0; one 1; w While zero zero one cond=cond body=body", &library), "w:1 w:2", "55 89");
}

#[test]
fn a_branch_that_is_not_taken_cannot_fail() {
    let library =
        [("bad", function("x Arg; none []; y Reshape x none", "y", &[])), ("good", function("x Arg", "x", &[]))];
    let state = state("p Placeholder; x [1,2]; y If p x then_branch=bad else_branch=good", &library);
    check(&state, "p=0 y", "[1,2]");
    check_fails(&state, "p=1 y", "Reshape");
}

#[test]
fn control_edges_say_which_constant_branch_is_alive() {
    let state = state("p Placeholder; s Switch p p; t Identity s:1; f Identity s; a 7 ^t; b 9 ^f; m Merge b a", &[]);
    check(&state, "p=1 m m:1", "7 1");
    check(&state, "p=0 m m:1 ^a", "9 0");
    check_fails(&state, "p=0 a", "not taken");
}

#[test]
fn a_map_over_no_rows_keeps_their_shape() {
    let text =
        "dims [0,3]; fill 1.0; x Fill dims fill; rows TensorArrayV3 n dtype=float32; all Range start n one; one 1
                full TensorArrayScatterV3 rows all x rows:1; out TensorArrayV3 n dtype=float32 element_shape=[3]
                from Enter rows; to Enter out; flow Enter full; row TensorArrayReadV3 from i flow
                write TensorArrayWriteV3 to i row flow; y TensorArrayGatherV3 out all out:1 ^exit";
    assert_eq!(run(&state(&(frame("^write") + text), &[]), "n=0 y").unwrap()[0].shape(), [0, 3]);
}

#[test]
fn a_read_is_a_snapshot() {
    let text = "v VarHandleOp; one 1; init AssignVariableOp v one; old ReadVariableOp v
                add AssignAddVariableOp v one ^old; new ReadVariableOp v ^add";
    let state = state(text, &[]);
    check_fails(&state, "old", "uninitialised");
    check(&state, "^init", "");
    check(&state, "old new", "1 2");
    check(&state, "old new", "2 3");
}

#[test]
fn a_loop_sees_its_own_assignments_to_a_reference() {
    let text =
        "v VariableV2; total VariableV2; a Assign v start; b Assign total start; read Identity v; seen Enter read
                v_in RefEnter v; total_in RefEnter total; add AssignAdd v_in step; sum AssignAdd total_in seen ^add";
    let state = state(&(frame("^sum") + text), &[]);
    check(&state, "^a ^b", "");
    check(&state, "n=3 exit", "3");
    check(&state, "v total", "3 6");
}

#[test]
fn deeply_nested_loops_assign_a_variable() {
    let cond = function("i Arg; v Arg; zero 0; go Equal i zero", "go", &[]);
    let mut body = function("i Arg; v Arg; one 1; add AssignAddVariableOp v one", "one v ^add", &[]);
    let inner = "zero 0; w While zero v cond=cond body=body";
    for _ in 0..40 {
        body =
            function(&format!("i Arg; v Arg; one 1; {inner}"), "one v ^w", &[("cond", cond.clone()), ("body", body)]);
    }
    let text = format!("v VarHandleOp; init AssignVariableOp v zero; {inner} ^init; read ReadVariableOp v ^w");
    check(&state(&text, &[("cond", cond), ("body", body)]), "read", "1");
}

#[test]
fn stacks_pop_in_reverse_and_know_their_bounds() {
    let text =
        "most 3; s StackV2 most elem_type=int32; same StackV2 most elem_type=int32; s_in Enter s; same_in Enter same
                push StackPushV2 s_in i; again StackPushV2 same_in step; a StackPopV2 s ^exit; b StackPopV2 s ^a
                c StackPopV2 same ^exit; d StackPopV2 same ^c";
    let state = state(&(frame("^push ^again") + text), &[]);
    check(&state, "n=3 a b c d", "2 1 1 1");
    for (words, cause) in [("n=1 b", "empty"), ("n=1 d", "empty"), ("n=4 a", "full"), ("n=4 c", "full")] {
        check_fails(&state, words, cause);
    }
}

#[test]
fn an_array_grows_and_holds_ragged_items() {
    let text = "t TensorArrayV3 start dtype=int32 dynamic_size=true; t_in Enter t; flow Enter t:1; zero 0 ^i
                item Range zero count step; write TensorArrayWriteV3 t_in i item flow
                all TensorArrayConcatV3 t t:1 ^exit; size TensorArraySizeV3 t t:1 ^exit
                twice TensorArrayWriteV3 t start all t:1; again TensorArraySizeV3 t twice";
    let state = state(&(frame("^write") + text), &[]);
    check(&state, "n=3 all all:1 size", "[0,0,1,0,1,2] [1,2,3] 3");
    check_fails(&state, "n=3 again", "written twice");
}

#[test]
fn a_gradient_array_adds_up_its_writes() {
    let text = "len 3; all [0,1,2]; x [1.,2.,3.]; t TensorArrayV3 len dtype=float32; f TensorArrayScatterV3 t all x t:1
                t_in Enter t; flow Enter f; g TensorArrayGradV3 t_in flow ^i source=g; half 0.5 ^i
                write TensorArrayWriteV3 g step half g:1; after TensorArrayGradV3 t f ^exit source=g
                y TensorArrayGatherV3 after all after:1";
    let state = state(&(frame("^write") + text), &[]);
    for size in ["", "len=3"] {
        check(&state, &format!("{size} n=3 y"), "[0,1.5,0]");
        check(&state, &format!("{size} n=0 y"), "[0,0,0]");
    }
}

#[test]
fn a_stack_holds_an_array_with_all_its_writes() {
    let text = "any -1; s StackV2 any elem_type=resource; s_in Enter s; t TensorArrayV3 count dtype=int32
                push StackPushV2 s_in t; write TensorArrayWriteV3 t i count t:1 ^push; last StackPopV2 s ^exit
                flow 0.0; one 1; size TensorArraySizeV3 last flow; y TensorArrayReadV3 last one flow";
    check(&state(&(frame("^write") + text), &[]), "n=2 size y", "2 2");
}

#[test]
fn lists_are_values() {
    let text = "x [1.,2.,3.]; any -1; i 1; len 3; y 9.0; l TensorListFromTensor x any; set TensorListSetItem l i y
                pop TensorListPopBack set any; push TensorListPushBack pop y; zeros ZerosLike l
                blank TensorListReserve any len element_dtype=float32; lone TensorListSetItem blank i y
                sum AddN l zeros lone set; a TensorListStack l any; b TensorListStack push any; c TensorListStack sum any
                some OptionalFromValue x; has OptionalHasValue some; d Cast has DstT=int32; e TensorListGetItem l i any";
    let state = state(text, &[]);
    for feeds in ["", "i=1 len=3 x=[1.,2.,3.]"] {
        check(&state, &format!("{feeds} a b c pop:1 d"), "[1,2,3] [1,9,9] [2,20,6] 3 1");
    }
    check_fails(&state, "i=3 e", "out of range");
}

#[test]
fn parts_of_variables_change_in_order() {
    let text = "v VariableV2; x [1.,2.,3.]; init Assign v x; at [0,0]; u [2.,3.]; mul ScatterMul v at u ^init
                r VarHandleOp; set AssignVariableOp r x; one [1]; three [3]; slice ResourceStridedSliceAssign r one three one u ^set
                add ResourceScatterAdd r at u ^slice; y ResourceGather r at ^add; end DestroyResourceOp r; read ReadVariableOp r";
    let state = state(text, &[]);
    check(&state, "mul y", "[6,2,3] [6,6]");
    check(&state, "^end", "");
    check_fails(&state, "read", "uninitialised");
}

#[test]
fn optimisers_step_densely_and_row_by_row() {
    let text = "v VariableV2; m VariableV2; s VariableV2; x [1.,2.]; none [0.,0.]; a Assign v x; b Assign m none
                c Assign s none; half 0.5; zero 0.0; g [2.,-4.]; at [1,1]; bad [1.]
                momentum ApplyMomentum v m half g half; sparse SparseApplyMomentum v m half g at half
                adam ApplyAdam v m s half half half half half zero g; wrong ApplyGradientDescent v half bad";
    let state = state(text, &[]);
    for (op, wanted) in [("momentum", "[0,4]"), ("sparse", "[1,2.5]"), ("adam", "[0.5,2.5]")] {
        check(&state, "^a ^b ^c", "");
        check(&state, op, wanted);
    }
    check_fails(&state, "wrong", "\"delta\" has shape [1], not [2]");
}
