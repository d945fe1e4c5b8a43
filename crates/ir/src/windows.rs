//! Folds into a convolution's window the copies that graphs put around it: zero padding, and the moves between space
//! and batch that TensorFlow expresses a dilation by.

use super::{Builder, Contraction, Prim, Val};
use base::error::Result;
use base::tensor::{Layout, Shape};
use kernels::Window;

impl Builder {
    /// The image `[N, D, H, W, C]` without the zeros that were joined around it, and the window that pads as they did.
    pub(super) fn unpadded(&mut self, mut x: Val, window: &Window) -> Result<(Val, Window)> {
        let mut window = window.clone();
        while self.optimise
            && let Some((axis, before, inside)) = self.padding(x)
        {
            let mut shape = self.shape(x);
            shape[axis + 1] = self.len(inside) / (self.len(x) / shape[axis + 1]);
            window.before[axis] += before;
            x = self.reshape(inside, &shape)?;
        }
        Ok((x, window))
    }

    /// The spatial axis along which the image is one dense tensor between zeros, the count of zeros before, and it.
    fn padding(&self, x: Val) -> Option<(usize, usize, Val)> {
        let joined = self.whole(x)?;
        let (along, before, inside) = self.between_zeros(joined)?;
        let around = |shape: &[usize], axis: usize| (shape[axis], shape[axis + 1..].iter().product::<usize>());
        let axis = (0..3).find(|axis| around(self.dims(x), axis + 1) == around(self.dims(joined), along))?;
        self.is_dense(inside).then_some((axis, before, inside))
    }

    /// The same along any axis of a padding or a concatenation.
    fn between_zeros(&self, joined: Val) -> Option<(usize, usize, Val)> {
        let is_zero = |value: Val| self.splat(value) == Some(0.0);
        match self.prim(joined)? {
            (Prim::Pad(padding), &[inside, fill]) if is_zero(fill) => Some((padding.axis, padding.before, inside)),
            (&Prim::Concat(axis), pieces) => {
                let position = pieces.iter().position(|&piece| !is_zero(piece))?;
                let before = pieces[..position].iter().map(|&zeros| self.dims(zeros)[axis]).sum();
                pieces[position + 1..].iter().all(|&piece| is_zero(piece)).then_some((axis, before, pieces[position]))
            }
            _ => None,
        }
    }

    /// `y` with its batch moved back to space, if it is a convolution of an image whose blocks were moved to the
    /// batch: that is one dilated convolution. Along each axis of `block`, only the first `kept` positions are made.
    pub fn dilated(&mut self, y: Val, block: &[usize], kept: &[usize]) -> Result<Option<Val>> {
        let Some(found) = self.find_dilated(y, block, kept).filter(|_| self.optimise) else { return Ok(None) };
        let Dilated { source, image, filter, window, sizes, depthwise } = found;
        let x = self.view(source, 0, Layout::dense(&image))?;
        let filter = self.unpacked(filter);
        let result = self.convolve(x, filter, &window, sizes, depthwise)?;
        let shape: Shape = [&image[..1], kept, &self.dims(y)[block.len() + 1..]].concat().into();
        self.reshape(result, &shape).map(Some)
    }

    fn find_dilated(&self, y: Val, block: &[usize], kept: &[usize]) -> Option<Dilated> {
        let made = self.whole(y)?;
        let (Prim::Contract(kind @ (Contraction::Conv(window) | Contraction::Depthwise(window)), None), &[x, filter]) =
            self.prim(made)?
        else {
            return None;
        };
        let (Prim::Copy, &[source]) = self.prim(self.whole(x)?)? else { return None };
        let from = self.dims(x);
        let to = self.dims(made);
        let axes = block.len();
        // The convolution has three spatial axes, and those of `y` are neighbours among them.
        let spread = |first: usize, values: &[usize]| {
            let mut all = [1; 3];
            all[first..first + axes].copy_from_slice(values);
            all
        };
        let fits = |&first: &usize| spread(first, &self.dims(y)[1..=axes]) == to[1..4] && self.dims(y)[0] == to[0];
        let first = (0..=3usize.checked_sub(axes)?).rfind(fits).filter(|_| window.strides == [1; 3])?;
        let block = spread(first, block);
        let batch = from[0] / block.iter().product::<usize>();
        let image = [batch, from[1] * block[0], from[2] * block[1], from[3] * block[2], from[4]];
        let strides = Layout::dense(&image).strides;
        let phases = (0..3).map(|axis| (block[axis], strides[axis + 1]));
        let within = (0..3).map(|axis| (from[axis + 1], strides[axis + 1] * block[axis] as isize));
        let moved = phases.chain([(batch, strides[0])]).chain(within).chain([(from[4], 1)]).collect();
        let [expected, found] = [moved, self.layout(source)].map(|layout| {
            let mut layouts = [layout];
            Layout::merge_axes(&mut layouts);
            layouts
        });
        let scaled = |values: [usize; 3]| std::array::from_fn(|axis| values[axis] * block[axis]);
        let window = Window { dilations: scaled(window.dilations), before: scaled(window.before), ..window.clone() };
        let sizes = spread(first, kept);
        let depthwise = matches!(kind, Contraction::Depthwise(_));
        (expected == found).then_some(Dilated { source, image, filter, window, sizes, depthwise })
    }
}

/// A dilated convolution that was found.
struct Dilated {
    /// A view that starts where the image does.
    source: Val,
    image: [usize; 5],
    filter: Val,
    window: Window,
    sizes: [usize; 3],
    depthwise: bool,
}
