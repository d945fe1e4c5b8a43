//! Features of serialised examples, gathered into dense, sparse and ragged tensors.

use crate::found::{finding, found};
use foldhash::HashMap;

use super::wire::{self, List, Map};
use crate::shared::joined;
use crate::sparse::IndexWriter;
use crate::strings::output::Elements;
use crate::strings::{expect_strings, for_each_row, in_row};
use base::error::{Error, Result, bail, ensure};
use base::limits::Table;
use base::tensor::{DType, Shape, Str};
use ir::{Builder, Kernel, Size, ToSizes, Ty, Val, Vals};
use runtime::Io;

/// What a feature becomes, and the outputs that it has.
pub enum Layout {
    /// Values. An example without the feature takes the default, which is this input, unless that is empty.
    Fixed { shape: Shape, default: usize },
    /// Values: any count of items of one shape, padded with the scalar that is this input.
    Padded { item: Shape, padding: usize },
    /// Of a feature list: values, with an item for each step and padded with zeros, and the counts of steps.
    Steps { item: Shape, is_required: bool },
    /// Indices, values and the dense shape.
    Sparse,
    /// Values, then splits by example, and for a feature list splits by step.
    Ragged(DType),
}

pub struct Feature {
    pub key: Vec<u8>,
    pub map: Map,
    pub dtype: DType,
    pub layout: Layout,
}

/// A list of values, with its place.
#[derive(Clone, Copy)]
struct Cell<'a> {
    row: usize,
    step: usize,
    list: List<'a>,
}

/// One feature of all the examples.
struct Column<'f, 'a> {
    feature: &'f Feature,
    /// The count of examples, or nothing for one that is a scalar.
    batch: &'a [usize],
    /// For each example, what its map has for the feature.
    entries: &'f [Option<&'a [u8]>],
    cells: Table<Cell<'a>>,
}

impl Feature {
    #[cold]
    fn locate(&self, error: Error, row: usize) -> Error {
        in_row(error.within(format_args!("feature {:#?}", Str::new(&self.key))), row)
    }

    /// The types of its outputs, whose [`found`] sizes are numbers `first` and the next.
    fn types(&self, batch: &[Size], first: usize) -> Vec<Ty> {
        let is_list = self.map == Map::FeatureLists;
        let count = found(first);
        let dense =
            |varying: &[Size], item: &[usize]| Ty::tensor(self.dtype, &joined(&[batch, varying, &item.to_sizes()]));
        match &self.layout {
            Layout::Fixed { shape, .. } => vec![dense(&[], shape)],
            Layout::Padded { item, .. } => vec![dense(&[count], item)],
            Layout::Steps { item, .. } => vec![dense(&[count], item), Ty::tensor(DType::I64, batch)],
            Layout::Sparse => {
                let rank = batch.len() + usize::from(is_list) + 1;
                let tuples = Ty::tensor(DType::I64, &[count, rank.into()]);
                vec![tuples, Ty::tensor(self.dtype, &[count]), Ty::tensor(DType::I64, &[rank])]
            }
            Layout::Ragged(index_type) => {
                let splits = Ty::tensor(*index_type, &[batch.first().map_or(2.into(), |&rows| rows + 1)]);
                let inner = is_list.then(|| Ty::tensor(*index_type, &[found(first + 1)]));
                [Ty::tensor(self.dtype, &[count]), splits].into_iter().chain(inner).collect()
            }
        }
    }

    /// Calls `each` with the message of every step. A plain feature is one step.
    fn for_each_step<'a>(
        &self,
        entries: &[Option<&'a [u8]>],
        each: &mut dyn FnMut(usize, usize, &'a [u8]) -> Result<()>,
    ) -> Result<()> {
        for (row, entry) in entries.iter().enumerate() {
            let mut steps = 0..;
            let done = match (entry, self.map) {
                (None, _) => Ok(()),
                (Some(feature), Map::Features) => each(row, 0, feature),
                (Some(list), Map::FeatureLists) => {
                    wire::for_each_item(list, |it| each(row, steps.next().unwrap_or(0), it))
                }
            };
            done.map_err(|error| self.locate(error, row))?;
        }
        Ok(())
    }

    fn cells<'a>(&self, entries: &[Option<&'a [u8]>]) -> Result<Table<Cell<'a>>> {
        let mut count = 0;
        self.for_each_step(entries, &mut |_, _, _| {
            count += 1;
            Ok(())
        })?;
        let mut cells = Table::with_room(count)?;
        self.for_each_step(entries, &mut |row, step, feature| {
            // A feature that has no list is absent, and a step that has none is empty.
            let list = List::of(feature, self.dtype)?.or((self.map == Map::FeatureLists).then(List::default));
            cells.items.extend(list.map(|list| Cell { row, step, list }));
            Ok(())
        })?;
        Ok(cells)
    }
}

impl<'a> Column<'_, 'a> {
    /// The cells of each example.
    fn rows(&self) -> impl Iterator<Item = (usize, &[Cell<'a>])> {
        let mut rest = &self.cells[..];
        (0..self.entries.len()).map(move |row| {
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|cell| cell.row == row).count());
            (row, own)
        })
    }

    fn most(&self, measure: fn(&Cell<'a>) -> usize) -> usize {
        self.cells.iter().map(measure).max().unwrap_or(0)
    }

    fn total(&self) -> usize {
        self.cells.iter().map(|cell| cell.list.len).sum()
    }

    fn each_row(&self, mut each: impl FnMut(usize, &[Cell<'a>]) -> Result<()>) -> Result<()> {
        self.rows().try_for_each(|(row, cells)| each(row, cells).map_err(|error| self.feature.locate(error, row)))
    }

    fn dense_output(&self, io: &mut Io<'a>, varying: &[usize], item: &[usize]) -> Result<(Elements<'a>, usize)> {
        let out = Elements::output(io, self.feature.dtype, &joined(&[self.batch, varying, item]))?;
        Ok((out, item.iter().product()))
    }

    fn put_fixed(&self, io: &mut Io<'a>, shape: &[usize], default: usize) -> Result<()> {
        let default = io.view(default)?;
        let (mut out, width) = self.dense_output(io, &[], shape)?;
        self.each_row(|row, cells| match cells.first() {
            Some(cell) => write_exactly(cell.list, width, &mut out, row * width),
            None if default.bytes().is_empty() => bail!(Failed, "it is missing, and has no default"),
            None => out.copy(row * width, default),
        })
    }

    fn put_padded(&self, io: &mut Io<'a>, item: &[usize], padding: usize) -> Result<()> {
        let padding = io.view(padding)?;
        let items = self.most(|cell| cell.list.len).checked_div(item.iter().product()).unwrap_or(0);
        let (mut out, width) = self.dense_output(io, &[items], item)?;
        self.each_row(|row, cells| {
            let list = cells.first().map(|cell| cell.list).unwrap_or_default();
            ensure!(list.len.is_multiple_of(width), Failed, "it has {} values, and each item takes {width}", list.len);
            let start = row * items * width;
            list.write(&mut out, start)?;
            (list.len..items * width).try_for_each(|at| out.copy(start + at, padding))
        })
    }

    fn put_steps(&self, io: &mut Io<'a>, item: &[usize], is_required: bool) -> Result<()> {
        let steps = self.most(|cell| cell.step + 1);
        let (mut out, width) = self.dense_output(io, &[steps], item)?;
        let lengths = io.output::<i64>()?;
        self.each_row(|row, cells| {
            ensure!(!is_required || self.entries[row].is_some(), Failed, "it is missing");
            lengths[row] = cells.len() as i64;
            cells
                .iter()
                .try_for_each(|cell| write_exactly(cell.list, width, &mut out, (row * steps + cell.step) * width))
        })
    }

    fn put_values(&self, io: &mut Io<'a>) -> Result<()> {
        let mut out = Elements::output(io, self.feature.dtype, &[self.total()])?;
        let mut at = 0;
        for cell in self.cells.iter() {
            cell.list.write(&mut out, at)?;
            at += cell.list.len;
        }
        Ok(())
    }

    fn put_sparse(&self, io: &mut Io<'a>) -> Result<()> {
        let has_axis = [!self.batch.is_empty(), self.feature.map == Map::FeatureLists, true];
        let tuple = |all: [usize; 3]| all.into_iter().zip(has_axis).filter(|(_, is_kept)| *is_kept).map(|(at, _)| at);
        let tuples = |cell: &Cell<'_>| {
            let Cell { row, step, list } = *cell;
            (0..list.len).flat_map(move |position| tuple([row, step, position]))
        };
        let indices = io.sized_output(DType::I64, &[self.total(), tuple([0; 3]).count()])?;
        indices.iter_mut().zip(self.cells.iter().flat_map(tuples)).for_each(|(out, index)| *out = index);
        self.put_values(io)?;
        let sizes = tuple([self.entries.len(), self.most(|cell| cell.step + 1), self.most(|cell| cell.list.len)]);
        io.output()?.iter_mut().zip(sizes).for_each(|(out, size)| *out = size);
        Ok(())
    }

    fn put_ragged(&self, io: &mut Io<'a>, index_type: DType) -> Result<()> {
        self.put_values(io)?;
        let most = self.total().max(self.cells.len());
        let mut put_splits = |count: usize, lens: &mut dyn Iterator<Item = usize>| -> Result<()> {
            let mut splits = IndexWriter::new(io, index_type, count + 1, most)?;
            let mut end = 0;
            for len in [0].into_iter().chain(lens) {
                end += len;
                splits.push(end);
            }
            Ok(())
        };
        let rows = self.entries.len();
        if self.feature.map == Map::Features {
            return put_splits(rows, &mut self.rows().map(|(_, cells)| cells.first().map_or(0, |cell| cell.list.len)));
        }
        put_splits(rows, &mut self.rows().map(|(_, cells)| cells.len()))?;
        put_splits(self.cells.len(), &mut self.cells.iter().map(|cell| cell.list.len))
    }
}

fn write_exactly<'a>(list: List<'a>, width: usize, out: &mut Elements<'a>, at: usize) -> Result<()> {
    ensure!(list.len == width, Failed, "it has {} values, not {width}", list.len);
    list.write(out, at)
}

struct Parser {
    features: Vec<Feature>,
    /// For each map that is read, the first feature that has each key.
    keys: Vec<(Map, HashMap<Vec<u8>, usize>)>,
    /// For each feature, the first that has the same map and key.
    firsts: Vec<usize>,
}

impl Parser {
    fn new(features: Vec<Feature>) -> Self {
        let mut keys = vec![(Map::Features, HashMap::default()), (Map::FeatureLists, HashMap::default())];
        let first = |(number, feature): (usize, &Feature)| {
            *keys[usize::from(feature.map == Map::FeatureLists)].1.entry(feature.key.clone()).or_insert(number)
        };
        let firsts = features.iter().enumerate().map(first).collect();
        keys.retain(|(map, keys)| *map == Map::Features || !keys.is_empty());
        Self { features, keys, firsts }
    }

    fn run(&self, io: &mut Io<'_>) -> Result<()> {
        let examples = io.strings(0)?;
        let rows = examples.len();
        let mut entries = Table::of(std::iter::repeat_n(None, rows * self.features.len()))?;
        for_each_row(io, rows, |row, _| {
            self.keys
                .iter()
                .try_for_each(|(map, keys)| {
                    // Of two entries with one key, the later counts.
                    wire::for_each_entry(examples[row].bytes(), *map, |key, value| {
                        if let Some(feature) = keys.get(key) {
                            entries.items[feature * rows + row] = Some(value);
                        }
                    })
                })
                .map_err(|error| error.within("it is no serialised tf.Example"))
        })?;
        for (feature, first) in self.features.iter().zip(&self.firsts) {
            io.cancellation().check()?;
            let entries = &entries[first * rows..][..rows];
            let column = Column { feature, batch: io.view(0)?.shape(), entries, cells: feature.cells(entries)? };
            match &feature.layout {
                Layout::Fixed { shape, default } => column.put_fixed(io, shape, *default),
                Layout::Padded { item, padding } => column.put_padded(io, item, *padding),
                Layout::Steps { item, is_required } => column.put_steps(io, item, *is_required),
                Layout::Sparse => column.put_sparse(io),
                Layout::Ragged(index_type) => column.put_ragged(io, *index_type),
            }?;
        }
        Ok(())
    }
}

/// The outputs of each feature. The first of `inputs` is the examples, and the layouts name the others.
pub fn parse(b: &mut Builder, inputs: &[Val], features: Vec<Feature>) -> Result<Vec<Vals>> {
    expect_strings(b, inputs[0])?;
    let batch = b.sizes(inputs[0]);
    ensure!(batch.len() <= 1, Shape, "the examples are a scalar or a vector, not of rank {}", batch.len());
    for Feature { key, dtype, .. } in &features {
        let is_known = matches!(dtype, DType::String | DType::F32 | DType::I64);
        ensure!(is_known, DType, "feature {:#?} is {dtype}, not string, float32 or int64", Str::new(key));
    }
    let types: Vec<_> =
        features.iter().enumerate().map(|(number, feature)| feature.types(&batch, 2 * number)).collect();
    let are_sparse: Vec<_> = features.iter().map(|feature| matches!(feature.layout, Layout::Sparse)).collect();
    let parser = Parser::new(features);
    let mut outputs = finding(b, Kernel::new(move |io| parser.run(io)), inputs, &types.concat(), &[])?.into_iter();
    let mut grouped = Vec::new();
    for (types, is_sparse) in types.iter().zip(are_sparse) {
        let mut own: Vals = outputs.by_ref().take(types.len()).collect();
        if let (true, &[rows]) = (is_sparse, &batch[..]) {
            own[2] = crate::strings::split::with_known_rows(b, own[2], rows)?;
        }
        grouped.push(own);
    }
    Ok(grouped)
}
