//! A huge input leaves alone the outputs of a convolution that do not read it.

use fastrand::Rng;
use graphstate::graph::{Attrs, Node};
use graphstate::{Plan, Request, State};

use crate::support::tensor;

const CHANNELS: usize = 256;

/// A convolution with constant weights and no padding, of an image `[height, width, CHANNELS]`.
fn convolution([height, width]: [usize; 2], rows: usize) -> impl FnMut(&[f32]) -> Vec<f64> {
    let mut rng = Rng::with_seed(1);
    let weights = Vec::from_iter((0..rows * 3 * CHANNELS * CHANNELS).map(|_| (rng.f32() - 0.5) / 8.0));
    let weights = Attrs::new().with("value", tensor(&[rows, 3, CHANNELS, CHANNELS], &weights));
    let attrs = Attrs::new().with("strides", vec![1i64; 4]).with("padding", "VALID");
    let state = State::new();
    let built = state.edit(|model| {
        let x = model.graph.add(Node::new("x", "Placeholder", &[], Attrs::new()))?;
        let w = model.graph.add(Node::new("w", "Const", &[], weights))?;
        model.graph.add(Node::new("y", "Conv2D", &[x.output(0), w.output(0)], attrs))
    });
    built.unwrap();
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("y"));
    move |x| {
        let x = tensor(&[1, height, width, CHANNELS], x);
        plan.run(&[x.view()]).unwrap().get(0).unwrap().to_f64s().unwrap()
    }
}

/// Checks the output pixels that `is_unread` chooses, when `change` is applied to inputs of size `quiet`.
fn check(size: [usize; 2], rows: usize, change: impl Fn(&mut [f32], f32), is_unread: impl Fn(usize) -> bool) {
    let mut convolve = convolution(size, rows);
    let mut rng = Rng::with_seed(2);
    for quiet in [1.0, 1e-5, 0.0] {
        let mut x = Vec::from_iter((0..size[0] * size[1] * CHANNELS).map(|_| quiet * (rng.f32() - 0.5)));
        let before = convolve(&x);
        for loud in [1.0, -100.0, -9999.0, -1e9, 1e30, f32::NAN] {
            change(&mut x, loud);
            let after = convolve(&x);
            let pixels = before.chunks(CHANNELS).zip(after.chunks(CHANNELS)).enumerate();
            for (pixel, (before, after)) in pixels.filter(|(pixel, _)| is_unread(*pixel)) {
                let size = (before.iter().map(|y| y * y).sum::<f64>() / CHANNELS as f64).sqrt();
                let stays = before.iter().zip(after).all(|(before, after)| (before - after).abs() <= 1e-4 * size);
                assert!(stays, "pixel {pixel} moves when {loud} is put among inputs of size {quiet}");
            }
        }
    }
}

#[test]
fn padding_later_steps_leaves_earlier_outputs() {
    for len in 100..104 {
        check([1, 258], 1, |x, loud| x[len * CHANNELS..].fill(loud), |step| step + 3 <= len);
    }
}

#[test]
fn one_pixel_or_one_channel_of_it_leaves_the_rest_of_the_image() {
    for (row, column, channels) in [(7, 7, CHANNELS), (8, 10, 1), (9, 8, CHANNELS)] {
        let reads =
            |pixel: usize| (row - 2..=row).contains(&(pixel / 16)) && (column - 2..=column).contains(&(pixel % 16));
        check([18, 18], 3, |x, loud| x[(row * 18 + column) * CHANNELS..][..channels].fill(loud), |pixel| !reads(pixel));
    }
}
