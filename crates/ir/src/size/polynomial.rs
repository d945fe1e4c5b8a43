//! Sums of products of atoms, in one canonical form, so that equal sizes mostly have equal formulas.

use std::cmp::Ordering;

use smallvec::SmallVec;

/// A symbol, or a quotient, minimum or maximum of two sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AtomId(pub u32);

/// A product of atoms, in order. The empty one is 1.
pub type Monomial = SmallVec<[AtomId; 3]>;

/// Monomials with their coefficients, none 0, by rising degree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Polynomial(SmallVec<[(Monomial, i64); 2]>);

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

/// The greatest divisor of `number` and of all the coefficients.
pub fn common_divisor(terms: &[(Monomial, i64)], number: i64) -> i64 {
    terms.iter().fold(number, |common, (_, coefficient)| gcd(common, *coefficient))
}

fn by_degree(a: &Monomial, b: &Monomial) -> Ordering {
    a.len().cmp(&b.len()).then_with(|| a.cmp(b))
}

impl FromIterator<(Monomial, i64)> for Polynomial {
    fn from_iter<I: IntoIterator<Item = (Monomial, i64)>>(terms: I) -> Self {
        let mut sum = Self::default();
        for (monomial, coefficient) in terms {
            match sum.0.binary_search_by(|(other, _)| by_degree(other, &monomial)) {
                Ok(at) => sum.0[at].1 = sum.0[at].1.saturating_add(coefficient),
                Err(at) => sum.0.insert(at, (monomial, coefficient)),
            }
        }
        sum.0.retain(|(_, coefficient)| *coefficient != 0);
        sum
    }
}

impl Polynomial {
    pub fn term(monomial: &[AtomId], coefficient: i64) -> Self {
        [(monomial.into(), coefficient)].into_iter().collect()
    }

    pub fn terms(&self) -> &[(Monomial, i64)] {
        &self.0
    }

    pub fn constant(&self) -> i64 {
        self.0.first().filter(|(monomial, _)| monomial.is_empty()).map_or(0, |(_, coefficient)| *coefficient)
    }

    /// The terms that are no constant.
    pub fn varying(&self) -> &[(Monomial, i64)] {
        &self.0[usize::from(self.constant() != 0)..]
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    pub fn times(&self, other: &Self) -> Self {
        let product = |(a, x): &(Monomial, i64), (b, y): &(Monomial, i64)| {
            let mut monomial: Monomial = a.iter().chain(b).copied().collect();
            monomial.sort_unstable();
            (monomial, x.saturating_mul(*y))
        };
        self.0.iter().flat_map(|a| other.0.iter().map(move |b| product(a, b))).collect()
    }

    /// The quotient, if long division leaves nothing.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let (leading, factor) = divisor.0.last()?;
        let mut rest = self.clone();
        let mut quotient = Self::default();
        while let Some((mut monomial, coefficient)) = rest.0.last().cloned() {
            for atom in leading {
                let at = monomial.iter().position(|other| other == atom)?;
                monomial.remove(at);
            }
            // A coefficient that has saturated would never cancel.
            if coefficient.checked_rem(*factor)? != 0 || coefficient.unsigned_abs() >= i64::MAX as u64 {
                return None;
            }
            quotient = quotient.plus(&Self::term(&monomial, coefficient / factor));
            rest = rest.plus(&Self::term(&monomial, -coefficient / factor).times(divisor));
        }
        Some(quotient)
    }

    /// The quotient and the rest such that it is `divisor * quotient + rest`. The rest has the terms that `divisor`,
    /// which is positive, does not divide, and a constant in `0..divisor`.
    pub fn divided(&self, divisor: i64) -> (Self, Self) {
        let parts = |(monomial, coefficient): &(Monomial, i64)| match monomial.is_empty() || coefficient % divisor == 0
        {
            true => (coefficient.div_euclid(divisor), coefficient.rem_euclid(divisor)),
            false => (0, *coefficient),
        };
        let quotient = self.0.iter().map(|term| (term.0.clone(), parts(term).0)).collect();
        (quotient, self.0.iter().map(|term| (term.0.clone(), parts(term).1)).collect())
    }
}
