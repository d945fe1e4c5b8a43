//! Folds into a convolution's window the copies that graphs put around it: zero padding, and the moves between space
//! and batch that TensorFlow expresses a dilation by.

use std::rc::Rc;

use super::{Builder, Prim, Size, Sizes, SymbolicLayout, Val, product};
use base::error::Result;
use base::tensor::Extent;
use kernels::Window;

impl Builder {
    /// The image `[N, D, H, W, C]` without the zeros that were joined around it, and the window that pads as they did.
    pub(super) fn unpadded(&mut self, mut x: Val, window: &Window) -> Result<(Val, Window)> {
        let mut window = window.clone();
        while self.optimise
            && let Some((axis, before, inside, size)) = self.padding(x)
        {
            let mut shape = self.sizes(x);
            shape[axis + 1] = size;
            window.before[axis] += before;
            x = self.reshape(inside, &shape)?;
        }
        Ok((x, window))
    }

    /// The spatial axis along which the image is one dense tensor between zeros, the count of zeros before, that
    /// tensor, and its size along the axis.
    fn padding(&self, x: Val) -> Option<(usize, usize, Val, Size)> {
        let joined = self.whole(x)?;
        let (along, before, inside) = self.between_zeros(joined)?;
        let around = |shape: &[Size], axis: usize| (shape[axis], product(&shape[axis + 1..]));
        let axis = (0..3).find(|axis| around(self.axes(x), axis + 1) == around(self.axes(joined), along))?;
        self.is_dense(inside).then_some((axis, before, inside, self.size(inside, along)))
    }

    /// The same along any axis of a padding or a concatenation.
    fn between_zeros(&self, joined: Val) -> Option<(usize, usize, Val)> {
        let is_zero = |value: Val| self.splat(value) == Some(0.0);
        match self.prim(joined)? {
            (Prim::Pad(padding), &[inside, fill]) if is_zero(fill) => Some((padding.axis, padding.before, inside)),
            (&Prim::Concat(axis), pieces) => {
                let position = pieces.iter().position(|&piece| !is_zero(piece))?;
                let before =
                    pieces[..position].iter().map(|&zeros| self.size(zeros, axis).known()).sum::<Option<i64>>()?
                        as usize;
                pieces[position + 1..].iter().all(|&piece| is_zero(piece)).then_some((axis, before, pieces[position]))
            }
            _ => None,
        }
    }

    /// Notes how `y` was made, by whatever method, so that [`Builder::dilated`] can make it anew.
    pub fn note_convolution(&mut self, y: Val, convolved: Convolved) {
        if let Some(made) = self.whole(y).filter(|_| convolved.window.strides == [1; 3]) {
            self.convolutions.insert(made, (self.sizes(y), convolved));
        }
    }

    /// `y` with its batch moved back to space, if it is a convolution of an image whose blocks were moved to the
    /// batch: that is one dilated convolution. Along each axis of `block`, only the first `kept` positions are made.
    pub fn dilated(&mut self, y: Val, block: &[usize], kept: &[Size]) -> Result<Option<Val>> {
        let Some(found) = self.find_dilated(y, block, kept).filter(|_| self.optimise) else { return Ok(None) };
        let Dilated { convolved: Convolved { x, window, convolve }, image, sizes } = found;
        let x = self.view(x, 0, SymbolicLayout::dense(&image))?;
        let (x, window) = self.unpadded(x, &window)?;
        let result = convolve(self, x, window, sizes)?;
        let shape: Sizes = [&image[..1], kept, &self.axes(y)[block.len() + 1..]].concat().into();
        self.reshape(result, &shape).map(Some)
    }

    fn find_dilated(&self, y: Val, block: &[usize], kept: &[Size]) -> Option<Dilated> {
        let (to, Convolved { x, window, convolve }) = self.convolutions.get(&self.whole(y)?)?;
        let source = match self.whole(*x).and_then(|base| self.prim(base)) {
            Some((Prim::Copy, &[source])) => source,
            _ => *x,
        };
        let from = self.axes(*x);
        let axes = block.len();
        // The convolution has three spatial axes, and those of `y` are neighbours among them.
        let spread = |first: usize, values: &[Size]| {
            let mut all = [Size::ONE; 3];
            all[first..first + axes].copy_from_slice(values);
            all
        };
        let fits = |&first: &usize| spread(first, &self.axes(y)[1..=axes]) == to[1..4] && self.size(y, 0) == to[0];
        let first = (0..=3usize.checked_sub(axes)?).rfind(fits)?;
        let block = spread(first, &super::ToSizes::to_sizes(block));
        let batch = from[0].exact_div(product(&block))?;
        let image = [batch, from[1] * block[0], from[2] * block[1], from[3] * block[2], from[4]];
        let strides = SymbolicLayout::dense(&image).strides;
        let phases = (0..3).map(|axis| (block[axis], strides[axis + 1]));
        let within = (0..3).map(|axis| (from[axis + 1], strides[axis + 1] * block[axis]));
        let moved = phases.chain([(batch, strides[0])]).chain(within).chain([(from[4], Size::ONE)]).collect();
        let [expected, found] = [moved, self.strided(source)].map(|layout| {
            let mut layouts = [layout];
            SymbolicLayout::merge_axes(&mut layouts);
            layouts
        });
        let scaled = |values: [usize; 3]| std::array::from_fn(|axis| values[axis] * block[axis].number());
        let window = Window { dilations: scaled(window.dilations), before: scaled(window.before), ..window.clone() };
        let convolved = Convolved { x: source, window, convolve: convolve.clone() };
        (expected == found).then_some(Dilated { convolved, image, sizes: spread(first, kept) })
    }
}

/// Convolves an image `[N, D, H, W, C]` with a certain filter, for so many windows along D, H and W.
pub type Convolve = Rc<dyn Fn(&mut Builder, Val, Window, [Size; 3]) -> Result<Val>>;

/// A convolution of an image.
pub struct Convolved {
    pub x: Val,
    pub window: Window,
    pub convolve: Convolve,
}

/// A dilated convolution that was found.
struct Dilated {
    /// Its `x` is a view that starts where the image does.
    convolved: Convolved,
    image: [Size; 5],
    sizes: [Size; 3],
}
