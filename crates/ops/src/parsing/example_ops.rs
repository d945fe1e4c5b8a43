//! The six ops that parse examples. They differ in where they keep the same facts.

use std::ops::Range;

use super::example::{Feature, Layout, parse};
use super::wire::Map;
use crate::{Call, OpDef, multi};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims, PartialShape, Shape, Str, byte_size};
use graph::Attr;
use ir::{Builder, Val, Vals};

pub const OPS: &[OpDef] = &[
    multi(
        "ParseExample(serialized: string, names: string, sparse_keys: Nsparse*string, dense_keys: Ndense*string, dense_defaults: *Tdense) -> (sparse_indices: Nsparse*int64, sparse_values: *sparse_types, sparse_shapes: Nsparse*int64, dense_values: *Tdense) {Nsparse=0, Ndense=0, dense_shapes}",
        examples,
    ),
    multi(
        "ParseExampleV2(serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string, dense_defaults: *Tdense) -> (sparse_indices: num_sparse*int64, sparse_values: *sparse_types, sparse_shapes: num_sparse*int64, dense_values: *Tdense, ragged_values: *ragged_value_types, ragged_row_splits: *ragged_split_types) {dense_shapes}",
        examples,
    ),
    multi(
        "ParseSingleExample(serialized: string, dense_defaults: *Tdense) -> (sparse_indices: num_sparse*int64, sparse_values: *sparse_types, sparse_shapes: num_sparse*int64, dense_values: *Tdense) {sparse_keys, dense_keys, dense_shapes}",
        examples,
    ),
    multi(
        "ParseSequenceExample(serialized: string, debug_name: string, context_dense_defaults: *Tcontext_dense) -> (context_sparse_indices: Ncontext_sparse*int64, context_sparse_values: *context_sparse_types, context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: *Tcontext_dense, feature_list_sparse_indices: Nfeature_list_sparse*int64, feature_list_sparse_values: *feature_list_sparse_types, feature_list_sparse_shapes: Nfeature_list_sparse*int64, feature_list_dense_values: *feature_list_dense_types, feature_list_dense_lengths: Nfeature_list_dense*int64) \
         {feature_list_dense_missing_assumed_empty, context_sparse_keys, context_dense_keys, feature_list_sparse_keys, feature_list_dense_keys, Ncontext_sparse=0, Ncontext_dense=0, Nfeature_list_sparse=0, Nfeature_list_dense=0, context_sparse_types=[], Tcontext_dense=[], feature_list_dense_types=[], context_dense_shapes=[], feature_list_sparse_types=[], feature_list_dense_shapes=[]}",
        sequences,
    ),
    multi(
        "ParseSequenceExampleV2(serialized: string, debug_name: string, context_sparse_keys: string, context_dense_keys: string, context_ragged_keys: string, feature_list_sparse_keys: string, feature_list_dense_keys: string, feature_list_ragged_keys: string, feature_list_dense_missing_assumed_empty: bool, context_dense_defaults: *Tcontext_dense) -> (context_sparse_indices: Ncontext_sparse*int64, context_sparse_values: *context_sparse_types, context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: *Tcontext_dense, context_ragged_values: *context_ragged_value_types, context_ragged_row_splits: *context_ragged_split_types, feature_list_sparse_indices: Nfeature_list_sparse*int64, feature_list_sparse_values: *feature_list_sparse_types, feature_list_sparse_shapes: Nfeature_list_sparse*int64, feature_list_dense_values: *feature_list_dense_types, feature_list_dense_lengths: Nfeature_list_dense*int64, feature_list_ragged_values: *feature_list_ragged_value_types, feature_list_ragged_outer_splits: *feature_list_ragged_split_types, feature_list_ragged_inner_splits: *feature_list_ragged_split_types) \
         {Ncontext_sparse=0, Tcontext_dense=[], context_sparse_types=[], context_ragged_value_types=[], context_ragged_split_types=[], context_dense_shapes=[], Nfeature_list_sparse=0, Nfeature_list_dense=0, feature_list_dense_types=[], feature_list_sparse_types=[], feature_list_ragged_value_types=[], feature_list_ragged_split_types=[], feature_list_dense_shapes=[]}",
        sequences,
    ),
    multi(
        "ParseSingleSequenceExample(serialized: string, feature_list_dense_missing_assumed_empty: string, context_sparse_keys: Ncontext_sparse*string, context_dense_keys: Ncontext_dense*string, feature_list_sparse_keys: Nfeature_list_sparse*string, feature_list_dense_keys: Nfeature_list_dense*string, context_dense_defaults: *Tcontext_dense, debug_name: string) -> (context_sparse_indices: Ncontext_sparse*int64, context_sparse_values: *context_sparse_types, context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: *Tcontext_dense, feature_list_sparse_indices: Nfeature_list_sparse*int64, feature_list_sparse_values: *feature_list_sparse_types, feature_list_sparse_shapes: Nfeature_list_sparse*int64, feature_list_dense_values: *feature_list_dense_types) \
         {Ncontext_sparse=0, Ncontext_dense=0, Nfeature_list_sparse=0, Nfeature_list_dense=0, context_sparse_types=[], Tcontext_dense=[], feature_list_dense_types=[], context_dense_shapes=[], feature_list_sparse_types=[], feature_list_dense_shapes=[]}",
        sequences,
    ),
];

const MAY_BE_MISSING: &str = "feature_list_dense_missing_assumed_empty";

fn examples(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let mut request = Request::new(b, c);
    request.add_map(Map::Features, "")?;
    let ragged = request.groups.last().map_or(0, Range::len);
    let mut outputs = request.outputs()?;
    if b.rank(c[0]) == 0 {
        // An example that is a scalar has no rows to split.
        for splits in outputs.iter_mut().rev().take(ragged) {
            *splits = b.slice(*splits, 0, 0, 0)?;
        }
    }
    Ok(outputs)
}

fn sequences(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let mut request = Request::new(b, c);
    request.add_map(Map::Features, "context_")?;
    request.add_map(Map::FeatureLists, "feature_list_")?;
    request.outputs()
}

/// The features that a node asks for.
struct Request<'r> {
    b: &'r mut Builder,
    c: &'r Call<'r>,
    inputs: Vec<Val>,
    features: Vec<Feature>,
    /// The features of each kind, in the order of the op's outputs.
    groups: Vec<Range<usize>>,
}

impl<'r> Request<'r> {
    fn new(b: &'r mut Builder, c: &'r Call<'r>) -> Self {
        Self { b, c, inputs: vec![c[0]], features: Vec::new(), groups: Vec::new() }
    }

    /// The strings that the node has under a name, in an attribute or in inputs.
    fn keys(&mut self, name: &str) -> Result<Vec<Vec<u8>>> {
        if self.c.has(name) {
            return Ok(self.c.byte_strings(name)?.into_iter().map(<[u8]>::to_vec).collect());
        }
        let mut keys = Vec::new();
        for &input in self.c.argument(name)? {
            keys.extend(self.b.tensor(input)?.view().strings()?.iter().map(|key| key.to_vec()));
        }
        Ok(keys)
    }

    /// An attribute that has an item for each of `count` keys.
    fn items<T>(&self, name: &str, count: usize, read: fn(&'r Attr) -> Option<T>) -> Result<Vec<T>> {
        let items = if self.c.has(name) { self.c.list(name)? } else { &[] };
        match items.iter().map(read).collect::<Option<Vec<_>>>() {
            Some(items) if items.len() == count => Ok(items),
            _ => bail!(InvalidArgument, "attribute \"{name}\" does not fit the {count} keys"),
        }
    }

    fn dtypes(&self, name: &str, count: usize) -> Result<Vec<DType>> {
        self.items(name, count, |item| if let Attr::Type(dtype) = item { Some(*dtype) } else { None })
    }

    fn add_group(&mut self, map: Map, keys: Vec<Vec<u8>>, dtypes: &str, layouts: Vec<Layout>) -> Result<()> {
        let start = self.features.len();
        let dtypes = self.dtypes(dtypes, keys.len())?;
        let feature = |((key, dtype), layout)| Feature { key, map, dtype, layout };
        self.features.extend(keys.into_iter().zip(dtypes).zip(layouts).map(feature));
        self.groups.push(start..self.features.len());
        Ok(())
    }

    /// The names of the map's attributes and inputs start with `prefix`.
    fn add_map(&mut self, map: Map, prefix: &str) -> Result<()> {
        let keys = self.keys(&format!("{prefix}sparse_keys"))?;
        let layouts = keys.iter().map(|_| Layout::Sparse).collect();
        self.add_group(map, keys, &format!("{prefix}sparse_types"), layouts)?;

        let keys = self.keys(&format!("{prefix}dense_keys"))?;
        let shape: fn(&Attr) -> Option<&_> = |item| if let Attr::Shape(shape) = item { Some(shape) } else { None };
        let shapes = self.items(&format!("{prefix}dense_shapes"), keys.len(), shape)?;
        let (dtypes, layouts) = match map {
            Map::Features => (format!("T{prefix}dense"), self.dense_layouts(prefix, &keys, &shapes)?),
            Map::FeatureLists => (format!("{prefix}dense_types"), self.step_layouts(&keys, &shapes)?),
        };
        self.add_group(map, keys, &dtypes, layouts)?;

        let keys = self.keys(&format!("{prefix}ragged_keys"))?;
        let index_types = self.dtypes(&format!("{prefix}ragged_split_types"), keys.len())?;
        let layouts = index_types.into_iter().map(Layout::Ragged).collect();
        self.add_group(map, keys, &format!("{prefix}ragged_value_types"), layouts)
    }

    fn dense_layouts(&mut self, prefix: &str, keys: &[Vec<u8>], shapes: &[&PartialShape]) -> Result<Vec<Layout>> {
        let dtypes = self.dtypes(&format!("T{prefix}dense"), keys.len())?;
        let defaults = self.c.argument(&format!("{prefix}dense_defaults"))?;
        let mut layouts = Vec::new();
        for (((key, shape), &default), dtype) in keys.iter().zip(shapes).zip(defaults).zip(dtypes) {
            let (given, len) = (self.b.dtype(default), self.b.len(default));
            let input = self.inputs.len();
            self.inputs.push(default);
            let (layout, fits) = match shape.sizes() {
                Some([-1, item @ ..]) => {
                    (Layout::Padded { item: known(key, &PartialShape::new(item))?, padding: input }, len == 1)
                }
                _ => {
                    let shape = known(key, shape)?;
                    let fits = len == 0 || len == shape.iter().product();
                    (Layout::Fixed { shape, default: input }, fits)
                }
            };
            let (key, sizes) = (Str::new(key), Dims(self.b.dims(default)));
            ensure!(fits && given == dtype, InvalidArgument, "feature {key:#?} cannot default to {given}{sizes}");
            layouts.push(layout);
        }
        Ok(layouts)
    }

    fn step_layouts(&mut self, keys: &[Vec<u8>], shapes: &[&PartialShape]) -> Result<Vec<Layout>> {
        let may_be_missing: Vec<bool> = match self.c.argument(MAY_BE_MISSING)? {
            &[flags] if self.b.dtype(flags) == DType::Bool => self.b.tensor(flags)?.values()?.to_vec(),
            _ => self.keys(MAY_BE_MISSING).map(|named| keys.iter().map(|key| named.contains(key)).collect())?,
        };
        ensure!(may_be_missing.len() == keys.len(), Shape, "{MAY_BE_MISSING} does not fit the {} keys", keys.len());
        let layout = |((key, shape), may_be_missing): ((&Vec<u8>, &&PartialShape), bool)| {
            Ok(Layout::Steps { item: known(key, shape)?, is_required: !may_be_missing })
        };
        keys.iter().zip(shapes).zip(may_be_missing).map(layout).collect()
    }

    /// An op gives the first output of each feature of a kind, then the second of each, and so on.
    fn outputs(self) -> Result<Vals> {
        let parsed = parse(self.b, &self.inputs, self.features)?;
        let mut outputs = Vals::new();
        for group in self.groups.into_iter().map(|group| &parsed[group]) {
            for part in 0..group.first().map_or(0, Vals::len) {
                outputs.extend(group.iter().map(|own| own[part]));
            }
        }
        // It alone does not give the counts of steps, which come last.
        if self.c.signature.name == "ParseSingleSequenceExample" {
            outputs.truncate(self.c.outputs);
        }
        Ok(outputs)
    }
}

fn known(key: &[u8], shape: &PartialShape) -> Result<Shape> {
    let Some(sizes) = shape.known() else {
        bail!(InvalidArgument, "feature {:#?} has items of shape {shape}, which is not fully known", Str::new(key))
    };
    byte_size(DType::U8, &sizes).map(|_| sizes)
}
