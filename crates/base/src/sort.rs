//! Sorting for code that no warm run goes through. The standard library's sorts take 5 to 20 kB of code for each
//! comparison that they are given, and these share one.

use std::cmp::Ordering;

use smallvec::SmallVec;

/// Stable sorts that allocate nothing for as many items as a tensor can have axes.
pub trait ColdSort<T> {
    fn cold_sort_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    fn cold_sort_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.cold_sort_by(|a, b| key(a).cmp(&key(b)));
    }

    fn cold_sort(&mut self)
    where
        T: Ord,
    {
        self.cold_sort_by(T::cmp);
    }
}

impl<T> ColdSort<T> for [T] {
    fn cold_sort_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        let partners = swaps(self.len(), &|a, b| compare(&self[a], &self[b]));
        for (place, &partner) in partners.iter().enumerate() {
            self.swap(place, partner);
        }
    }
}

/// For each place in turn, the one to swap it with.
#[inline(never)]
fn swaps(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> SmallVec<[usize; crate::limits::RANK]> {
    let mut order: SmallVec<_> = (0..len).collect();
    order.sort_unstable_by(|&a, &b| compare(a, b).then(a.cmp(&b)));
    for place in 0..len {
        // An earlier swap may have moved the item that belongs here.
        while order[place] < place {
            order[place] = order[order[place]];
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_sorts_as_the_standard_stable_sort_does() {
        for len in 0..100 {
            let mut ours: Vec<_> = (0..len).map(|place| ((place * place * 7 + len) % 11, place)).collect();
            let mut theirs = ours.clone();
            ours.cold_sort_by_key(|item| item.0);
            theirs.sort_by_key(|item| item.0);
            assert_eq!(ours, theirs);
        }
    }
}
