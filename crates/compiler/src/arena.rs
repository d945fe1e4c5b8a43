//! Lays buffers out in memory, so that those that are never alive together share it.

use std::collections::{BTreeMap, BTreeSet};

use super::lifetimes::Time;
use base::error::{Result, ensure};
use base::limits;
use base::sort::ColdSort;
use base::tensor::ALIGN;
use ir::Size;

/// A buffer that is alive from one instruction to another.
pub struct Tenant {
    pub number: usize,
    pub first: Time,
    pub last: Time,
    pub bytes: Size,
}

/// Each tenant as it comes, and then as it goes, in order of time.
fn events(tenants: &[Tenant]) -> impl Iterator<Item = (&Tenant, bool)> {
    let mut events: Vec<(Time, bool, usize)> = Vec::new();
    for (position, tenant) in tenants.iter().enumerate() {
        events.extend([(tenant.first, false, position), (tenant.last, true, position)]);
    }
    events.cold_sort();
    events.into_iter().map(|(_, goes, position)| (&tenants[position], goes))
}

/// Sets the offset of each tenant of known size, and gives the bytes of all. Each takes the smallest gap that holds it.
pub fn pack(tenants: &[Tenant], offsets: &mut [usize]) -> Result<usize> {
    let mut gaps = Gaps::default();
    for (tenant, goes) in events(tenants) {
        match tenant.bytes.number().next_multiple_of(ALIGN) {
            0 => {}
            bytes if goes => gaps.give(offsets[tenant.number], bytes),
            bytes => offsets[tenant.number] = gaps.take(bytes),
        }
        let most = limits::TENSOR_BYTES;
        ensure!(gaps.end < most, Limit, "a run needs more than the limit of {most} bytes");
    }
    Ok(gaps.end)
}

/// Sets the region of each tenant whose size varies, and gives the size of each region. A region has one tenant at a
/// time: each takes the free one that is nearest to its size.
pub fn share(tenants: &[Tenant], regions: &mut [usize]) -> Vec<Size> {
    let mut sizes: Vec<Size> = Vec::new();
    let mut free: BTreeSet<(i64, usize)> = BTreeSet::new();
    for (tenant, goes) in events(tenants) {
        if goes {
            let region = regions[tenant.number];
            free.insert((sizes[region].estimate(), region));
            continue;
        }
        let wanted = (tenant.bytes.estimate(), 0);
        let nearest = free.range(wanted..).next().or_else(|| free.last()).copied();
        let region = nearest.and_then(|nearest| free.take(&nearest)).map_or(sizes.len(), |(_, region)| region);
        sizes.resize(sizes.len().max(region + 1), tenant.bytes);
        sizes[region] = sizes[region].greater(tenant.bytes);
        regions[tenant.number] = region;
    }
    sizes
}

/// The free parts of an arena that grows as needed.
#[derive(Default)]
struct Gaps {
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Gaps {
    fn remove(&mut self, offset: usize) -> usize {
        let size = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }

    /// The start of the gap that ends at `offset`, which is then no gap any more.
    fn absorb_before(&mut self, offset: usize) -> usize {
        match self.by_offset.range(..offset).next_back() {
            Some((&start, &size)) if start + size == offset => offset - self.remove(start),
            _ => offset,
        }
    }

    fn take(&mut self, bytes: usize) -> usize {
        let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() else {
            let offset = self.absorb_before(self.end);
            self.end = offset + bytes;
            return offset;
        };
        self.remove(offset);
        if size > bytes {
            self.give(offset + bytes, size - bytes);
        }
        offset
    }

    fn give(&mut self, offset: usize, bytes: usize) {
        let start = self.absorb_before(offset);
        let end = offset + bytes + self.remove(offset + bytes);
        self.by_offset.insert(start, end - start);
        self.by_size.insert((end - start, start));
    }
}
