//! Tensors shown inside a template, as `tf.strings.format` and `tf.print` show them.

use memchr::memmem;

use super::numbers::{NumberFormat, widest};
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use base::tensor::{DType, TensorView};
use ir::{Builder, Kernel, Val, Vals};
use runtime::TextWriter;

pub const OPS: &[OpDef] =
    &[op("StringFormat(inputs: *T) -> (output: string) {template='%s', placeholder='%s', summarize=3}", format)];

/// Pushes a string in quotes, with C's escapes for ASCII.
fn push_quoted(string: &[u8], text: &mut TextWriter<'_, '_>) -> Result<()> {
    text.push(b"\"")?;
    for &byte in string {
        match byte {
            b'\n' | b'\r' | b'\t' | b'"' | b'\'' | b'\\' => write!(text, "{}", byte.escape_ascii())?,
            _ if byte.is_ascii_control() => write!(text, "\\{byte:03o}")?,
            _ => text.push(&[byte])?,
        }
    }
    text.push(b"\"")
}

/// Shows one tensor.
struct Summary<'a> {
    tensor: TensorView<'a>,
    /// How many items each end of an axis shows.
    edge: usize,
    buffer: String,
}

impl Summary<'_> {
    /// Pushes the block that starts at element `start`, and has the axes from `axis` on.
    fn push(&mut self, axis: usize, start: usize, text: &mut TextWriter<'_, '_>) -> Result<()> {
        let Some((&size, inner)) = self.tensor.shape()[axis..].split_first() else {
            return match self.tensor.strings() {
                Ok(strings) => push_quoted(&strings[start], text),
                Err(_) => NumberFormat::SHORTEST.push(self.tensor, start, &mut self.buffer, text),
            };
        };
        let stride: usize = inner.iter().product();
        let head = size.min(self.edge);
        let tail = size.saturating_sub(self.edge).max(head);
        let items = (0..head).map(Some).chain((head < tail).then_some(None)).chain((tail..size).map(Some));
        text.push(b"[")?;
        for item in items {
            if item != Some(0) {
                text.extend(inner.len())?.fill(b'\n');
                text.extend(if inner.is_empty() { 1 } else { axis + 1 })?.fill(b' ');
            }
            match item {
                Some(item) => self.push(axis + 1, start + item * stride, text)?,
                None => text.push(b"...")?,
            }
        }
        text.push(b"]")
    }
}

fn format(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (template, placeholder) = (c.bytes("template")?.to_vec(), c.bytes("placeholder")?);
    ensure!(!placeholder.is_empty(), InvalidArgument, "the placeholder is empty");
    let gaps: Vec<_> = memmem::find_iter(&template, placeholder).map(|at| at..at + placeholder.len()).collect();
    let count = c.inputs.len();
    ensure!(gaps.len() == count, InvalidArgument, "the template has {} placeholders for {count} inputs", gaps.len());
    let edge = c.int("summarize")? as usize;
    let wide = |&input: &Val| if b.dtype(input) == DType::String { Ok(input) } else { widest(b, input) };
    let inputs = c.inputs.iter().map(wide).collect::<Result<Vals>>()?;
    let kernel = Kernel::new(move |io| {
        let mut copied = 0;
        for (input, gap) in gaps.iter().enumerate() {
            let tensor = io.view(input)?;
            io.text().push(&template[copied..gap.start])?;
            if tensor.bytes().is_empty() {
                io.text().push(b"[]")?;
            } else {
                Summary { tensor, edge, buffer: String::new() }.push(0, 0, &mut io.text())?;
            }
            copied = gap.end;
        }
        io.string_output()?[0] = io.text().copy(&template[copied..])?;
        Ok(())
    });
    b.kernel1(kernel, &inputs, DType::String, &[])
}
