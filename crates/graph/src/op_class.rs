//! The part that an op plays in TensorFlow 1's control flow and reference variables.

use crate::OpName;

/// An op of TensorFlow 1's control flow, whether it carries a value or a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants have TensorFlow's names")]
pub enum FlowOp {
    Switch,
    Merge,
    Enter,
    Exit,
    NextIteration,
    LoopCond,
    ControlTrigger,
}

/// Where the reference to a variable that an op gives comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefOutput {
    /// The op declares the variable.
    Declared,
    /// The op passes on its input, as the op of this name does with a value.
    Forwarded(&'static str),
    /// The op writes to the variable that its first input refers to.
    Written,
}

impl OpName {
    /// Which op of TensorFlow 1's control flow it is, if any.
    #[doc(hidden)]
    pub fn flow(&self) -> Option<FlowOp> {
        Some(match self.value_form() {
            "Switch" => FlowOp::Switch,
            "Merge" => FlowOp::Merge,
            "Enter" => FlowOp::Enter,
            "Exit" => FlowOp::Exit,
            "NextIteration" => FlowOp::NextIteration,
            "LoopCond" => FlowOp::LoopCond,
            "ControlTrigger" => FlowOp::ControlTrigger,
            _ => return None,
        })
    }

    /// The reference to a variable that it gives, if any.
    #[doc(hidden)]
    pub fn ref_output(&self) -> Option<RefOutput> {
        Some(match &**self {
            "Variable" | "VariableV2" | "TemporaryVariable" => RefOutput::Declared,
            "RefIdentity" => RefOutput::Forwarded("Identity"),
            "RefSwitch" => RefOutput::Forwarded("Switch"),
            "RefMerge" => RefOutput::Forwarded("Merge"),
            "RefEnter" => RefOutput::Forwarded("Enter"),
            "RefExit" => RefOutput::Forwarded("Exit"),
            "RefNextIteration" => RefOutput::Forwarded("NextIteration"),
            name if writes_ref(name) => RefOutput::Written,
            _ => return None,
        })
    }

    /// Whether it passes on a reference, and does nothing to the variable.
    #[doc(hidden)]
    pub fn forwards_ref(&self) -> bool {
        matches!(self.ref_output(), Some(RefOutput::Forwarded(_)))
    }

    /// Its name, or that of its counterpart for values if it forwards a reference.
    #[doc(hidden)]
    pub fn value_form(&self) -> &str {
        if let Some(RefOutput::Forwarded(name)) = self.ref_output() { name } else { self }
    }
}

/// A test beside the op tables holds this list to their signatures.
#[rustfmt::skip]
fn writes_ref(name: &str) -> bool {
    matches!(
        name,
        "Assign" | "AssignAdd" | "AssignSub" | "StridedSliceAssign"
        | "ScatterUpdate" | "ScatterAdd" | "ScatterSub" | "ScatterMul" | "ScatterDiv" | "ScatterMin" | "ScatterMax"
        | "ScatterNdUpdate" | "ScatterNdAdd" | "ScatterNdSub" | "ScatterNdMin" | "ScatterNdMax"
        | "ApplyGradientDescent" | "ApplyAdam" | "ApplyAdaMax"
        | "ApplyProximalGradientDescent" | "SparseApplyProximalGradientDescent"
        | "ApplyMomentum" | "SparseApplyMomentum"
        | "ApplyAdagrad" | "SparseApplyAdagrad" | "ApplyAdagradV2" | "SparseApplyAdagradV2"
        | "ApplyProximalAdagrad" | "SparseApplyProximalAdagrad"
        | "ApplyAdadelta" | "SparseApplyAdadelta"
        | "ApplyRMSProp" | "SparseApplyRMSProp" | "ApplyCenteredRMSProp" | "SparseApplyCenteredRMSProp"
        | "ApplyFtrl" | "SparseApplyFtrl" | "ApplyFtrlV2" | "SparseApplyFtrlV2"
    )
}
