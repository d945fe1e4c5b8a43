"""The decoders of connectionist temporal classification."""

from ..generate.builder import I32
from .recorder import Recorder, op, record


@record
def greedy(r: Recorder) -> None:
    logits, lengths = r.distinct(7, 3, 3), r.given([7, 0, 4], I32)
    r.check("CTCGreedyDecoder", logits, lengths)
    r.check("CTCGreedyDecoder", logits, lengths, merge_repeated=True, blank_index=0)
    r.step(op("CTCGreedyDecoder", logits, r.given([8, 1, 1], I32)), error=True)


@record
def beam_search(r: Recorder) -> None:
    logits, lengths = r.x(8, 2, 4), r.given([8, 5], I32)
    r.check("CTCBeamSearchDecoder", logits, lengths, beam_width=3, top_paths=2, merge_repeated=False)
    r.check("CTCBeamSearchDecoder", logits, lengths, beam_width=100, top_paths=1)
    r.check("CTCBeamSearchDecoder", r.distinct(4, 1, 3), [4], beam_width=1, top_paths=1)
