//! A loop that makes a trip for each frame. It makes this run's trips, and keeps what it carries for the next.

use foldhash::HashMap;

use super::Streamer;
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use ir::{BlockId, Def, InstId, Ir, Op, Prim, Size, Ty, Val};
use kernels::Func;

/// The instructions of a block, and of all the blocks inside it.
pub(super) fn nested(ir: &Ir, blocks: &[BlockId]) -> (Vec<BlockId>, Vec<InstId>) {
    let mut blocks = blocks.to_vec();
    let mut insts = Vec::new();
    let mut next = 0;
    while let Some(&block) = blocks.get(next) {
        insts.extend(&ir[block].insts);
        blocks.extend(ir[block].insts.iter().flat_map(|&id| ir[id].op.blocks()));
        next += 1;
    }
    (blocks, insts)
}

impl Streamer<'_> {
    /// Changes the loop where it stands.
    pub(super) fn scan(&mut self, id: InstId) -> Result<()> {
        let Op::While { test, body, limit: Some(total) } = self.b[id].op else {
            bail!(Unsupported, "its loop reads the sequence, and does not make one trip for each frame")
        };
        ensure!(
            self.clock.follows(total),
            Unsupported,
            "its loop reads the sequence, and does not make one trip for each frame"
        );
        ensure!(self.b[test].results.is_empty(), Unsupported, "the data can end its loop early");
        let variables = self.b[id].inputs.len();
        let number = self.b[test].params[variables];
        let (blocks, insts) = nested(self.b, &[test, body]);

        let tables: Vec<usize> = (0..variables).filter(|&k| self.is_timed(self.b[test].params[k])).collect();
        let writes = tables.iter().map(|&k| self.row_write(test, body, k, total)).collect::<Result<Vec<InstId>>>()?;
        let is_read = |this: &Self, id: InstId| {
            let inst = &this.b[id];
            matches!(inst.op, Op::Row)
                && this.b.whole(inst.inputs[1]) == Some(number)
                && this.is_timed(inst.inputs[0])
                && this.b.depth(inst.inputs[0]) < this.b[test].depth
        };
        let reads: Vec<InstId> = insts.iter().copied().filter(|&id| is_read(self, id)).collect();
        for &inner in &insts {
            self.check_step(inner, usize::from(reads.contains(&inner) || writes.contains(&inner)))?;
        }
        let results = blocks
            .iter()
            .flat_map(|&block| self.b[block].results.iter().enumerate().map(move |(k, result)| (block, k, result)));
        for (_, _, &result) in results.filter(|(block, k, _)| *block != body || !tables.contains(k)) {
            ensure!(
                self.framewise(result)?.is_none() && !self.is_timed(result),
                Unsupported,
                "its loop carries the whole sequence"
            );
        }

        let accesses = reads.iter().map(|&read| self.framewise(self.b[read].inputs[0])).collect::<Result<Vec<_>>>()?;
        let is_by_frame = accesses.iter().flatten().all(|access| access.axis == Some(0) && access.groups == 1);
        ensure!(is_by_frame, Unsupported, "its loop does not go through the frames one by one");
        let progress = self.progress(accesses.iter().flatten(), total)?;
        for (&read, access) in reads.iter().zip(&accesses) {
            self.b.ir[read].inputs[0] = match access {
                Some(access) => self.frames(access, progress)?,
                None => self.timeless_frames(self.b[read].inputs[0], 0, 1, progress)?,
            };
        }
        self.count_from(
            progress.done,
            test,
            number,
            insts.iter().copied().filter(|id| !reads.contains(id) && !writes.contains(id)),
            &blocks,
        )?;

        let mut carried = Vec::new();
        for k in (0..variables).filter(|k| !tables.contains(k)) {
            let start = self.b[id].inputs[k];
            ensure!(
                self.framewise(start)?.is_none() && !self.is_timed(start),
                Unsupported,
                "its loop starts from the sequence"
            );
            let has_type = self.b.is_fixed(start) && !self.b.is_ranged(self.b[test].params[k]);
            ensure!(has_type, Unsupported, "its loop carries a list, or a value that changes its shape");
            let state = self.recall("state", start)?;
            self.b.ir[id].inputs[k] = state.value;
            carried.push((state, self.b[id].outputs[k]));
        }
        let mut made = Vec::new();
        for (&k, &write) in tables.iter().zip(&writes) {
            let mut sizes = self.b.sizes(self.b[id].outputs[k]);
            sizes[0] = progress.count;
            let dtype = self.b.dtype(self.b[id].outputs[k]);
            self.b.ir[id].inputs[k] = self.b.full(dtype, &sizes, 0.0)?;
            let output = self.b[id].outputs[k];
            made.push((self.b.new_value(self.b.ty(output).clone(), Def::Param, self.b.block), output));
            for value in [self.b[test].params[k], self.b[write].outputs[0], output] {
                self.b.retype(value, Ty::tensor(dtype, &sizes));
            }
        }
        self.b.ir[id].op = Op::While { test, body, limit: Some(progress.count) };
        self.keep(id);
        for (state, output) in carried {
            self.remember(state, output);
            self.running.insert(output, output);
        }
        for (whole, chunk) in made {
            self.define(whole, 1, progress, chunk)?;
            self.stand_ins.insert(chunk, whole);
        }
        Ok(())
    }

    /// The instruction by which each trip writes its row of a variable that follows time.
    fn row_write(&self, test: BlockId, body: BlockId, variable: usize, trips: Size) -> Result<InstId> {
        let table = self.b[test].params[variable];
        let number = self.b[test].params[self.b[test].params.len() - 1];
        if let Def::Output(id) = self.b[self.b[body].results[variable]].def
            && let (Op::Update, &[old, index, _]) = (&self.b[id].op, &self.b[id].inputs[..])
            && old == table
            && self.b.size(table, 0).equals(trips).holds()
            && self.time_axis(table)? == Some(0)
        {
            ensure!(
                self.b.whole(index) == Some(number),
                Unsupported,
                "it goes backwards through time, as a backward or bidirectional layer does"
            );
            return Ok(id);
        }
        bail!(Unsupported, "its loop carries the whole sequence")
    }

    /// Fails unless an instruction in the loop knows nothing of time, but for its first `skipped` inputs.
    fn check_step(&self, id: InstId, skipped: usize) -> Result<()> {
        let inst = &self.b[id];
        for &input in &inst.inputs[skipped..] {
            ensure!(
                self.framewise(input)?.is_none() && !self.is_timed(input),
                Unsupported,
                "a trip of its loop reads other frames than its own"
            );
        }
        let is_timeless = inst.op.sizes().iter().all(|&size| !self.clock.follows(size))
            && (matches!(inst.op, Op::Update) || inst.outputs.iter().all(|&output| !self.is_timed(output)));
        ensure!(is_timeless, Unsupported, "a trip of its loop depends on the length of the sequence");
        Ok(())
    }

    /// Has those instructions and the blocks' results see the trip's number in the whole sequence.
    fn count_from(
        &mut self,
        first: Size,
        test: BlockId,
        number: Val,
        insts: impl Iterator<Item = InstId>,
        blocks: &[BlockId],
    ) -> Result<()> {
        let first = self.b.sized_scalar(DType::I32, first)?;
        let position =
            self.b.push(test, Op::Prim(Prim::Map(Func::Add)), &[number, first], &[Ty::tensor(DType::I32, &[])])?[0];
        self.b.ir[test].insts.rotate_right(1);
        let renamed = HashMap::from_iter([(number, position)]);
        self.rewire(insts, blocks, |this, value| this.rebased(value, &renamed))
    }
}
