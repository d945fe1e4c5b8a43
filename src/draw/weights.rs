//! Finds the weights of a picture: the variables and constants that ops only read.

use super::{BoxKind, EdgeKind, Picture};

pub struct Weight {
    /// Its own box, and then those of the reads and copies that hand it on.
    pub boxes: Vec<usize>,
    /// The edges that lead from those to the ops, or the closed groups, that use it. There is at least one.
    pub uses: Vec<usize>,
}

pub fn of(picture: &Picture) -> Vec<Weight> {
    let mut edges_from = vec![Vec::new(); picture.boxes.len()];
    let mut inputs = vec![0; picture.boxes.len()];
    for (number, edge) in picture.edges.iter().enumerate().filter(|(_, edge)| edge.kind != EdgeKind::Control) {
        edges_from[edge.from].push(number);
        inputs[edge.to] += 1;
    }
    let follow = |source: usize| {
        let mut weight = Weight { boxes: vec![source], uses: Vec::new() };
        let mut done = 0;
        while let Some(&from) = weight.boxes.get(done) {
            done += 1;
            edges_from[from].first()?;
            for &edge in &edges_from[from] {
                let to = picture.edges[edge].to;
                let reader = &picture.boxes[to];
                match reader.kind {
                    BoxKind::Op { .. } if reader.hands_on && inputs[to] == 1 => weight.boxes.push(to),
                    BoxKind::Op { .. } | BoxKind::ClosedGroup if !reader.writes => weight.uses.push(edge),
                    _ => return None,
                }
            }
        }
        Some(weight)
    };
    let is_source = |&number: &usize| {
        matches!(picture.boxes[number].kind, BoxKind::Variable | BoxKind::Constant { .. }) && inputs[number] == 0
    };
    (0..picture.boxes.len()).filter(is_source).filter_map(follow).collect()
}
