//! The ops that have no rule, and why.

use super::Support;
use graph::{ArgType, FlowOp, OpName};

/// Their outputs do not change with their inputs, or only in steps.
const CONSTANT: &str = "StopGradient ZerosLike OnesLike Floor Ceil Round Rint FloorDiv TruncateDiv Empty \
    Shape ShapeN Size VariableShape ConcatOffset BroadcastArgs BroadcastGradientArgs InvertPermutation UnravelIndex \
    ArgMax ArgMin LowerBound UpperBound HistogramFixedWidth Multinomial StatelessMultinomial Bitcast \
    BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Invert CountUpTo ResourceCountUpTo \
    RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal \
    StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomUniformInt StatelessRandomUniformIntV2 \
    StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2 StatelessRandomNormal StatelessRandomNormalV2 \
    StatelessTruncatedNormal StatelessTruncatedNormalV2 \
    StatefulUniform StatefulUniformInt StatefulUniformFullInt StatefulStandardNormalV2 StatefulTruncatedNormal \
    StatefulRandomBinomial StatelessRandomBinomial RandomPoissonV2 StatelessRandomPoisson \
    DataFormatDimMap DataFormatVecPermute DrawBoundingBoxes DrawBoundingBoxesV2 \
    DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation EditDistance \
    RaggedCross SparseCross StringNGrams StringToNumber UnicodeDecode UnicodeDecodeWithOffsets \
    DecodeCSV DecodePaddedRaw DecodeRaw DecodeWav ParseExample ParseExampleV2 ParseSequenceExample \
    ParseSequenceExampleV2 ParseSingleExample ParseSingleSequenceExample ParseTensor \
    AnonymousMutableDenseHashTable MutableDenseHashTableV2 \
    LookupTableExport LookupTableExportV2 LookupTableFind LookupTableFindV2 \
    EmptyTensorList TensorListReserve TensorListElementShape StackV2 \
    TensorArrayV3 TensorArrayGradV3 TensorArrayGradWithShape";

/// A gradient exists, or would be expected, but the library lacks it.
const REFUSED: &str = "PreventGradient RandomShuffle StatelessShuffle Unique UniqueV2 UniqueWithCounts \
    UniqueWithCountsV2 ListDiff Bincount DenseBincount Dilation2D CropAndResize ResizeArea NonMaxSuppressionV5 \
    AudioSpectrogram Mfcc Lu MatrixSolveLs LSTMBlockCellGrad GRUBlockCellGrad BlockLSTMGrad BlockLSTMGradV2 \
    FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient \
    BesselI0 BesselI0e BesselI1 BesselI1e NextAfter RandomGamma StatelessRandomGammaV2 StatelessRandomGammaV3 \
    QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 ApproxTopK BatchFunction \
    XlaDynamicSlice XlaDynamicUpdateSlice Conv FusedPadConv2D FusedResizeAndPadConv2D _FusedConv2D _FusedMatMul \
    CTCBeamSearchDecoder CTCGreedyDecoder CombinedNonMaxSuppression AdjustHue AdjustSaturation HSVToRGB RGBToHSV \
    ImageProjectiveTransformV2 ImageProjectiveTransformV3 ScaleAndTranslate \
    RaggedBincount RaggedCountSparseOutput RaggedFillEmptyRows RaggedGather RaggedRange RaggedTensorFromVariant \
    RaggedTensorToSparse RaggedTensorToTensor RaggedTensorToVariant DenseCountSparseOutput SparseBincount \
    SparseCountSparseOutput SparseAdd SparseConcat SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul \
    SparseFillEmptyRows SparseMatMul SparseReduceMax SparseReduceMaxSparse SparseReduceSum SparseReduceSumSparse \
    SparseReorder SparseSlice SparseSoftmax SparseSparseMaximum SparseSparseMinimum SparseSplit \
    SerializeSparse SerializeManySparse DeserializeSparse \
    TensorListConcatLists OptionalFromValue OptionalGetValue StackPush StackPushV2 StackPop StackPopV2 \
    DestroyTemporaryVariable Dequantize _ReadOr";

/// Whether a tensor can pass through a frame's border at this op. Frames become loops and branches before they are
/// differentiated.
pub fn is_frame_op(op: &OpName) -> bool {
    op.flow().is_some_and(|flow| !matches!(flow, FlowOp::LoopCond | FlowOp::ControlTrigger))
}

fn is_among(op: &str, names: &str) -> bool {
    names.split_ascii_whitespace().any(|name| name == op)
}

/// Beside those that are listed, an op is constant if it has no inputs, or gives only references and discrete values.
pub fn support(op: &str) -> Option<Support> {
    let signature = ops::signature(op)?;
    let is_discrete = |dtype| matches!(dtype, ArgType::Fixed(dtype) if dtype.size() > 0 && !dtype.real().is_float());
    if signature.inputs.is_empty() {
        return Some(Support::Constant);
    }
    if is_among(op, REFUSED) || is_frame_op(&op.into()) {
        return Some(Support::Refused);
    }
    let is_inert = signature.outputs.iter().all(|arg| arg.is_ref || is_discrete(arg.dtype));
    (is_inert || is_among(op, CONSTANT)).then_some(Support::Constant)
}
