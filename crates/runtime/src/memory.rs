//! The memory that steps are made in. A step whose sizes vary is planned again during a run, which must not use the heap.

use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator, Global};
use allocator_api2::{boxed, unsize_box, vec};

use super::Step;

/// A step, in the memory that it was planned in.
pub type BoxedStep = boxed::Box<dyn Step, StepMemory>;

/// A table that a step holds, or needs while it is planned.
pub type StepVec<T> = vec::Vec<T, StepMemory>;

/// The alignment and the least size of a block of a [`StepPool`].
const UNIT: usize = 64;

/// The least that a pool takes from the heap at a time.
const CHUNK_BYTES: usize = 16 << 10;

#[repr(align(64))]
struct Unit(#[expect(dead_code, reason = "it is only memory")] [u8; UNIT]);

/// Blocks whose sizes are powers of two. One that is given back serves the next request of its size.
pub struct StepPool {
    /// For each size, the first free block, whose first word is the address of the next.
    free: [Cell<*mut u8>; usize::BITS as usize],
    /// The start and the length of the part of the last chunk that was never given out.
    rest: Cell<(*mut u8, usize)>,
    chunks: RefCell<Vec<Vec<Unit>>>,
}

// SAFETY: the pool owns all that it points to.
unsafe impl Send for StepPool {}

impl Default for StepPool {
    fn default() -> Self {
        let null = std::ptr::null_mut();
        Self { free: std::array::from_fn(|_| Cell::new(null)), rest: Cell::new((null, 0)), chunks: RefCell::default() }
    }
}

impl StepPool {
    /// # Safety
    /// What is made in the memory is dropped before the pool is moved or dropped, and is made, grown and dropped only by
    /// the thread that has the pool.
    pub unsafe fn memory(&self) -> StepMemory {
        StepMemory(Some(NonNull::from(self)))
    }

    /// The bytes that it has taken from the heap.
    pub fn bytes(&self) -> usize {
        self.chunks.borrow().iter().map(|chunk| chunk.capacity() * UNIT).sum()
    }

    /// Sees to it that requests for `bytes` more can be met without the heap.
    pub fn reserve(&self, bytes: usize) -> Result<(), AllocError> {
        if self.rest.get().1 < bytes {
            let mut chunk = Vec::<Unit>::new();
            chunk.try_reserve_exact(bytes.max(CHUNK_BYTES).div_ceil(UNIT)).map_err(|_| AllocError)?;
            chunk.spare_capacity_mut().iter_mut().for_each(|unit| _ = unit.write(Unit([0; UNIT])));
            self.rest.set((chunk.as_mut_ptr().cast(), chunk.capacity() * UNIT));
            self.chunks.borrow_mut().push(chunk);
        }
        Ok(())
    }

    fn class(layout: Layout) -> usize {
        layout.size().max(UNIT).next_power_of_two().ilog2() as usize
    }

    #[inline]
    fn take(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.align() > UNIT {
            return Err(AllocError);
        }
        let class = Self::class(layout);
        let mut block = self.free[class].get();
        if block.is_null() {
            self.reserve(1 << class)?;
            let (start, len) = self.rest.get();
            self.rest.set((start.wrapping_add(1 << class), len - (1 << class)));
            block = start;
        } else {
            // SAFETY: `give` wrote the address of the next free block there.
            self.free[class].set(unsafe { block.cast::<*mut u8>().read() });
        }
        Ok(NonNull::slice_from_raw_parts(NonNull::new(block).ok_or(AllocError)?, layout.size()))
    }

    /// # Safety
    /// `take` gave the block for this layout, and nothing uses it any more.
    #[inline]
    unsafe fn give(&self, block: NonNull<u8>, layout: Layout) {
        let next = self.free[Self::class(layout)].replace(block.as_ptr());
        // SAFETY: every block is aligned and large enough for an address, and this one is free by the contract.
        unsafe { block.cast::<*mut u8>().write(next) };
    }
}

/// The heap, which is the default, or a [`StepPool`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StepMemory(Option<NonNull<StepPool>>);

// SAFETY: only the thread that has the pool allocates or frees, by the contract of `StepPool::memory`.
unsafe impl Send for StepMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for StepMemory {}

// SAFETY: the heap's blocks are valid as ever, and a pool outlives its blocks by the contract of `StepPool::memory`.
unsafe impl Allocator for StepMemory {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        match self.0 {
            // SAFETY: the pool is alive, by the contract of `StepPool::memory`.
            Some(pool) => unsafe { pool.as_ref() }.take(layout),
            None => Global.allocate(layout),
        }
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block came from this memory with this layout, by the contract of `Allocator`.
        unsafe {
            match self.0 {
                Some(pool) => pool.as_ref().give(block, layout),
                None => Global.deallocate(block, layout),
            }
        }
    }
}

impl StepMemory {
    pub const HEAP: Self = Self(None);

    #[inline]
    pub fn boxed(self, step: impl Step + 'static) -> BoxedStep {
        unsize_box!(boxed::Box::new_in(step, self))
    }

    #[inline]
    pub fn vec<T>(self) -> StepVec<T> {
        StepVec::new_in(self)
    }

    #[inline]
    pub fn collect<T>(self, items: impl IntoIterator<Item = T>) -> StepVec<T> {
        let mut all = self.vec();
        all.extend(items);
        all
    }

    #[inline]
    pub fn try_collect<T, E>(self, items: impl IntoIterator<Item = Result<T, E>>) -> Result<StepVec<T>, E> {
        let mut all = self.vec();
        for item in items {
            all.push(item?);
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_gives_its_blocks_out_again() {
        let pool = StepPool::default();
        // SAFETY: the tables are dropped before the pool, on this thread.
        let memory = unsafe { pool.memory() };
        let round = || (0..300).map(|len| memory.collect(0..len)).collect::<Vec<StepVec<u32>>>();
        drop(round());
        let taken = pool.bytes();
        for _ in 0..5 {
            assert!(round().iter().all(|table| table.iter().copied().eq(0..table.len() as u32)));
        }
        assert_eq!(pool.bytes(), taken);
    }
}
