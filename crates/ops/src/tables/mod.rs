//! Lookup tables. Each is a variable whose value is a [`Table`], so forks share it, and a run's writes are one commit.

mod declaration;
mod dense;
mod segment;
mod table;
mod vocabulary;

use std::sync::Arc;

pub use declaration::TableDecl;
pub use table::{Repeats, Table, TableType};
use vocabulary::Vocabulary;

use crate::lower::{CellId, Item, Items, Lowering, Stored, one};
use crate::shared::joined;
use crate::{Call, OpDef, stateful};
use base::error::{Error, ErrorKind, Result, bail, ensure, error};
use base::tensor::{DType, Object, Tensor};
use graph::VariableKey;
use ir::{Kernel, Ty, Val, Vals};
use runtime::Io;

/// Each op in both of TensorFlow's forms: the first has a reference for a handle.
macro_rules! both_forms {
    ($($name:literal $before:literal $after:literal $rule:expr $(, $mark:ident)?;)*) => {&[$(
        stateful(concat!($name, $before, "table_handle: &string", $after), $rule).on_tables()$(.$mark())?,
        stateful(concat!($name, "V2", $before, "table_handle: resource", $after), $rule).on_tables()$(.$mark())?,
    )*]};
}

const OPS: &[OpDef] = both_forms![
    "HashTable" "() -> (" ") {container='', shared_name='', use_node_name_sharing=false, key_dtype, value_dtype}" declare;
    "MutableHashTable" "() -> (" ") {container='', shared_name='', use_node_name_sharing=false, key_dtype, value_dtype}" declare;
    "MutableHashTableOfTensors" "() -> (" ") {container='', shared_name='', use_node_name_sharing=false, key_dtype, value_dtype, value_shape}" declare;
    "InitializeTable" "(" ", keys: Tkey, values: Tval) -> ()" import, writes;
    "InitializeTableFromTextFile" "(" ", filename: string) -> () {key_index, value_index, vocab_size=-1, delimiter='\t', offset=0}" read_file, writes;
    "LookupTableImport" "(" ", keys: Tin, values: Tout) -> ()" import, writes;
    "LookupTableInsert" "(" ", keys: Tin, values: Tout) -> ()" change, writes;
    "LookupTableFind" "(" ", keys: Tin, default_value: Tout) -> (values: Tout)" find;
    "LookupTableSize" "(" ") -> (size: int64)" size;
    "LookupTableExport" "(" ") -> (keys: Tkeys, values: Tvalues)" export;
];

const OTHERS: &[OpDef] = &[
    stateful("LookupTableRemoveV2(table_handle: resource, keys: Tin) -> ()", change).on_tables().writes(),
    stateful("MutableDenseHashTableV2(empty_key: key_dtype, deleted_key: key_dtype) -> (table_handle: resource) {container='', shared_name='', use_node_name_sharing=false, value_dtype, value_shape, initial_num_buckets=131072, max_load_factor=0.8}", declare).on_tables(),
    stateful("AnonymousHashTable() -> (table_handle: resource) {key_dtype, value_dtype}", declare).on_tables(),
    stateful("AnonymousMutableHashTable() -> (table_handle: resource) {key_dtype, value_dtype}", declare).on_tables(),
    stateful("AnonymousMutableHashTableOfTensors() -> (table_handle: resource) {key_dtype, value_dtype, value_shape}", declare).on_tables(),
    stateful("AnonymousMutableDenseHashTable(empty_key: key_dtype, deleted_key: key_dtype) -> (table_handle: resource) {value_dtype, value_shape, initial_num_buckets=131072, max_load_factor=0.8}", declare).on_tables(),
];

/// The family's tables.
pub const TABLES: &[&[OpDef]] = &[OPS, OTHERS];

/// The asset that a state has whenever it runs a model's init op, whatever the model's own are.
pub const INIT_MARK: VariableKey<'static> = VariableKey::Asset("");

fn constant(lw: &mut Lowering<'_>, item: &Item, what: &str) -> Result<Tensor> {
    let value = lw.value(item)?;
    ensure!(lw.b.is_const(value), Unsupported, "{what} must be a constant");
    lw.b.tensor(value)
}

fn declare(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let markers = c.inputs.iter().map(|key| constant(lw, key, "a marker of buckets")).collect::<Result<Vec<_>>>()?;
    let mut declared = TableDecl::new(c.node, &markers)?;
    let is_shared =
        c.node.attrs.text("shared_name").is_some() || c.node.attrs.get("use_node_name_sharing") == Some(&true.into());
    if !is_shared && lw.is_in_function() {
        declared.name = lw.node_path();
    }
    // A function makes an anonymous table anew each time that it is called.
    let is_local = c.signature.name.starts_with("Anonymous") && lw.is_in_function();
    let cell = if is_local { lw.local(&declared.name, Item::Unset) } else { lw.variable(&declared.key()) };
    lw.tables.insert(cell, Arc::new(declared));
    one(Item::Handle(cell))
}

fn declaration(lw: &Lowering<'_>, c: &Call<'_, Item>) -> Result<(CellId, Arc<TableDecl>)> {
    let cell = lw.cell(&c[0])?;
    let Some(declared) = lw.tables.get(&cell) else { bail!(DType, "\"{}\" is no table", lw.cell_name(cell)) };
    Ok((cell, declared.clone()))
}

/// Runs a closure on the table that input 0 means, and on the other inputs. It is given what the variable holds.
fn with_table(
    lw: &mut Lowering<'_>,
    c: &Call<'_, Item>,
    outputs: &[Ty],
    body: impl Fn(&mut Io<'_>, &TableDecl, Option<&Tensor>) -> Result<()> + Send + Sync + 'static,
) -> Result<Vals> {
    let (cell, declared) = declaration(lw, c)?;
    let mut inputs = c.inputs[1..].iter().map(|input| lw.value(input)).collect::<Result<Vals>>()?;
    let known = match lw.peek(cell) {
        Item::Value(table) if lw.b.is_const(table) => Some(lw.b.tensor(table)?),
        Item::Value(table) => {
            inputs.push(lw.b.convert(table, &Ty::Any)?);
            let kernel = Kernel::new(move |io| {
                let held = io.object(io.input_count() - 1)?;
                body(io, &declared, held.tensor().ok())
            });
            return lw.b.kernel(kernel, &inputs, outputs);
        }
        _ => None,
    };
    if c.outputs > 0 && known.is_some() {
        declared.contents(known.as_ref())?;
    }
    if inputs.is_empty() {
        // Only a kernel that has inputs is folded.
        inputs.push(lw.b.array(&[], &[false])?);
    }
    lw.b.kernel(Kernel::new(move |io| body(io, &declared, known.as_ref())), &inputs, outputs)
}

/// Gives the table the value that `make` gives.
fn write(
    lw: &mut Lowering<'_>,
    c: &Call<'_, Item>,
    make: impl Fn(&mut Io<'_>, &TableDecl, Option<&Tensor>) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Items> {
    let put = move |io: &mut Io<'_>, declared: &TableDecl, held: Option<&Tensor>| {
        make(io, declared, held).and_then(|table| io.put(Object::Tensor(table)))
    };
    let table = with_table(lw, c, &[Ty::Any], put)?[0];
    lw.write(lw.cell(&c[0])?, Item::Value(table));
    Ok(Items::new())
}

fn input_tensor(io: &mut Io<'_>, input: usize) -> Result<Tensor> {
    io.object(input)?.tensor().cloned()
}

/// A mutable table is replaced. A static one keeps its first entries. As in TensorFlow, later ones need only be as many.
fn import(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (cell, declared) = declaration(lw, c)?;
    if declared.is_mutable {
        lw.write(cell, Item::Unset);
    }
    write(lw, c, |io, declared, held| {
        let Some(filled) = held.filter(|held| held.resource::<Table>().is_some()) else {
            return declared.import(&input_tensor(io, 0)?, &input_tensor(io, 1)?);
        };
        let size = declared.contents(held)?.size();
        let is_same = io.view(0)?.shape() == [size]
            || declared.contents(Some(&declared.import(&input_tensor(io, 0)?, &input_tensor(io, 1)?)?))?.size() == size;
        ensure!(is_same, Failed, "table \"{}\" is already initialised, with other data", declared.name);
        Ok(filled.clone())
    })
}

/// Inserts, or without values removes.
fn change(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let inserts = c.inputs.len() > 2;
    write(lw, c, move |io, declared, held| {
        ensure!(declared.is_mutable, InvalidArgument, "table \"{}\" is not mutable", declared.name);
        let table = declared.contents(held)?;
        let keys = input_tensor(io, 0)?;
        declared.admit(&keys)?;
        let changed =
            if inserts { table.with(&keys, &input_tensor(io, 1)?, Repeats::LastCounts) } else { table.without(&keys) };
        changed.map(Tensor::of_resource)
    })
}

fn is_init(lw: &Lowering<'_>) -> bool {
    !matches!(lw.stored(&INIT_MARK.spelled()), Stored::Unset)
}

/// An asset's variable holds its bytes, or the error that reading them gave.
fn filled_from(lw: &Lowering<'_>, c: &Call<'_, Item>, declared: &TableDecl, name: &str) -> Result<Tensor> {
    let file = match lw.stored(&VariableKey::Asset(name).spelled()) {
        Stored::Frozen(file) if !name.is_empty() => file.resource::<Error>().cloned().map_or(Ok(file), Err),
        _ => Err(error!(Io, "the only files that are read are a SavedModel's assets, by its init op")),
    };
    let entries = file.and_then(|file| Vocabulary::of(c)?.read(&declared.ty, file.bytes()));
    let table = entries.and_then(|[keys, values]| declared.import(&keys, &values));
    table.map_err(|error| error.within(format_args!("the vocabulary \"{name}\"")))
}

fn read_file(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (cell, declared) = declaration(lw, c)?;
    if matches!(lw.peek(cell), Item::Value(table) if !lw.b.is_const(table) || lw.b.tensor(table)?.resource::<Table>().is_some())
    {
        return Ok(Items::new());
    }
    let name = constant(lw, &c[1], "the file's name")?;
    let [name] = name.strings() else { bail!(Shape, "the file's name must be one string") };
    let table = match filled_from(lw, c, &declared, &name.to_string()) {
        // Only a plan that uses the table fails, since the rest of the model can do without it.
        Err(failure) if is_init(lw) && ![ErrorKind::Limit, ErrorKind::OutOfMemory].contains(&failure.kind()) => {
            Tensor::of_resource(failure)
        }
        table => table?,
    };
    let table = lw.b.constant(table);
    lw.write(cell, Item::Value(table));
    Ok(Items::new())
}

fn values(outputs: Vals) -> Result<Items> {
    Ok(outputs.into_iter().map(Item::Value).collect())
}

fn find(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (_, declared) = declaration(lw, c)?;
    let keys: Val = lw.value(&c[1])?;
    let ty = match lw.b.is_fixed(keys) {
        true => {
            Ty::tensor(declared.ty.value, &joined(&[&lw.b.sizes(keys), &ir::ToSizes::to_sizes(&declared.ty.shape[..])]))
        }
        false => Ty::Any,
    };
    values(with_table(lw, c, &[ty], |io, declared, held| {
        declared.contents(held)?.look_up(io, io.view(0)?, io.view(1)?)
    })?)
}

fn size(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    values(with_table(lw, c, &[Ty::tensor(DType::I64, &[])], |io, declared, held| {
        let is_empty = held.is_none();
        io.output()?[0] = if is_empty { 0 } else { declared.contents(held)?.size() };
        Ok(())
    })?)
}

fn export(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    values(with_table(lw, c, &[Ty::Any, Ty::Any], |io, declared, held| {
        for tensor in declared.export(held)? {
            if tensor.dtype() != DType::String {
                io.put(Object::Tensor(tensor))?;
                continue;
            }
            // An object may be freed before the run ends, so it cannot own the text.
            for (out, string) in io.sized_strings(tensor.shape())?.iter_mut().zip(tensor.strings()) {
                *out = io.text().copy(string)?;
            }
        }
        Ok(())
    })?)
}
