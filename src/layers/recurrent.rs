//! The templates of the recurrent layers.

use super::{Connection, Kind, Layer, Repository};
use base::error::Result;

/// The layers and the connections of a kind that is a graph layer.
pub fn template(kind: &Kind, inputs: &[usize], width: usize) -> Result<Option<(Repository, Vec<Connection>)>> {
    let mut cell = CellBuilder { layers: Repository::new(), connections: Vec::new(), width };
    let output = match *kind {
        Kind::Rnn => cell.rnn(inputs)?,
        Kind::Lstm { peepholes } => cell.lstm(inputs, peepholes)?,
        Kind::Gru => cell.gru(inputs)?,
        _ => return Ok(None),
    };
    cell.add("output", Kind::Duplicate, &[output], 2)?;
    cell.connections.push(Connection::new("output[1]", "<output>[1]", 0));
    Ok(Some((cell.layers, cell.connections)))
}

/// Where an input comes from: a layer, its port, and a time.
type DelayedPort = (&'static str, usize, i64);

/// The cell's output of the step before.
const LAST: DelayedPort = ("output", 2, 1);

struct CellBuilder {
    layers: Repository,
    connections: Vec<Connection>,
    width: usize,
}

impl CellBuilder {
    fn wired(
        &mut self,
        id: &'static str,
        kind: Kind,
        inputs: &[(DelayedPort, usize)],
        outputs: &[usize],
    ) -> Result<DelayedPort> {
        let widths: Vec<usize> = inputs.iter().map(|input| input.1).collect();
        self.layers.add(Layer::new(id, kind, &widths, outputs)?)?;
        for (port, &((source, number, time), _)) in (1..).zip(inputs) {
            self.connections.push(Connection::new(format!("{source}[{number}]"), format!("{id}[{port}]"), time));
        }
        Ok((id, 1, 0))
    }

    /// Adds a layer whose ports all have the cell's width, and gives its first output.
    fn add(&mut self, id: &'static str, kind: Kind, inputs: &[DelayedPort], outputs: usize) -> Result<DelayedPort> {
        let inputs: Vec<_> = inputs.iter().map(|&from| (from, self.width)).collect();
        self.wired(id, kind, &inputs, &vec![self.width; outputs])
    }

    fn sum(&mut self, id: &'static str, terms: [DelayedPort; 2], outputs: usize) -> Result<DelayedPort> {
        self.add(id, Kind::Combiner(vec![1.0, 1.0]), &terms, outputs)
    }

    /// One affine layer for `N` gates, on the cell's `inputs` and on `state`, with the split that follows it.
    fn gates<const N: usize>(
        &mut self,
        [id, split]: [&'static str; 2],
        inputs: &[usize],
        state: Option<DelayedPort>,
    ) -> Result<[DelayedPort; N]> {
        let outer = (1..).zip(inputs).map(|(port, &width)| (("<input>", port, 0), width));
        let inputs: Vec<_> = outer.chain(state.map(|state| (state, self.width))).collect();
        let all = self.wired(id, Kind::Affine, &inputs, &[N * self.width])?;
        if N == 1 {
            return Ok([all; N]);
        }
        self.wired(split, Kind::Split, &[(all, N * self.width)], &[self.width; N])?;
        Ok(std::array::from_fn(|gate| (split, gate + 1, 0)))
    }

    fn rnn(&mut self, inputs: &[usize]) -> Result<DelayedPort> {
        let sum: [DelayedPort; 1] = self.gates(["affine", ""], inputs, Some(LAST))?;
        self.add("activation", Kind::Tanh, &sum, 1)
    }

    fn peephole(&mut self, [id, sum]: [&'static str; 2], gate: DelayedPort, cell: DelayedPort) -> Result<DelayedPort> {
        let seen = self.add(id, Kind::Window, &[cell], 1)?;
        self.sum(sum, [gate, seen], 1)
    }

    fn lstm(&mut self, inputs: &[usize], peepholes: bool) -> Result<DelayedPort> {
        let [mut input, mut forget, candidate, mut output] = self.gates(["gates", "split"], inputs, Some(LAST))?;
        let mut old = ("cell", 2, 1);
        if peepholes {
            old = self.add("old_cell", Kind::Duplicate, &[old], 3)?;
            input = self.peephole(["input_peephole", "input_sum"], input, ("old_cell", 2, 0))?;
            forget = self.peephole(["forget_peephole", "forget_sum"], forget, ("old_cell", 3, 0))?;
            output = self.peephole(["output_peephole", "output_sum"], output, ("cell", 3, 0))?;
        }
        let input = self.add("input_gate", Kind::Sigmoid, &[input], 1)?;
        let forget = self.add("forget_gate", Kind::Sigmoid, &[forget], 1)?;
        let output = self.add("output_gate", Kind::Sigmoid, &[output], 1)?;
        let candidate = self.add("candidate", Kind::Tanh, &[candidate], 1)?;
        let kept = self.add("kept", Kind::Product, &[forget, old], 1)?;
        let added = self.add("added", Kind::Product, &[input, candidate], 1)?;
        let cell = self.sum("cell", [kept, added], 2 + usize::from(peepholes))?;
        let squashed = self.add("squashed", Kind::Tanh, &[cell], 1)?;
        self.add("hidden", Kind::Product, &[output, squashed], 1)
    }

    fn gru(&mut self, inputs: &[usize]) -> Result<DelayedPort> {
        let old = self.add("old", Kind::Duplicate, &[LAST], 2)?;
        let fed: [DelayedPort; 3] = self.gates(["gates", "split"], inputs, None)?;
        let held: [DelayedPort; 3] = self.gates(["recurrent", "recurrent_split"], &[], Some(old))?;
        let update = self.sum("update_sum", [fed[0], held[0]], 1)?;
        let update = self.add("update_gate", Kind::Sigmoid, &[update], 1)?;
        let reset = self.sum("reset_sum", [fed[1], held[1]], 1)?;
        let reset = self.add("reset_gate", Kind::Sigmoid, &[reset], 1)?;
        let recalled = self.add("recalled", Kind::Product, &[reset, held[2]], 1)?;
        let candidate = self.sum("candidate_sum", [fed[2], recalled], 1)?;
        let candidate = self.add("candidate", Kind::Tanh, &[candidate], 1)?;
        let candidate = self.add("candidates", Kind::Duplicate, &[candidate], 2)?;
        let gap = self.add("gap", Kind::Combiner(vec![1.0, -1.0]), &[("old", 2, 0), ("candidates", 2, 0)], 1)?;
        let kept = self.add("kept", Kind::Product, &[update, gap], 1)?;
        self.sum("hidden", [candidate, kept], 1)
    }
}
