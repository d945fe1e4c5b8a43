//! The buffers of a run that lie outside its arena: those whose size the data decides, and those that variables lend.

use std::cell::RefCell;
use std::sync::Arc;

use base::error::Result;
use base::limits::Account;
use base::tensor::Buffer;

/// What follows the bytes of each entry of the undo log: the buffer, the offset and the count of bytes.
type Trailer = [usize; 3];

/// A variable's memory, which a run changes in place.
struct Loan {
    /// The bytes that a failed run must give back as they were.
    len: usize,
    /// The bytes that entries may still take before it is cheaper to save everything. None once that is done.
    allowance: Option<usize>,
}

/// The old contents of what a run has overwritten in the lent buffers, oldest first.
#[derive(Default)]
struct UndoLog {
    /// One for each of the first buffers.
    loans: Vec<Loan>,
    entries: Buffer,
    end: usize,
}

/// Buffers that grow during a run, and keep their contents when they do.
#[derive(Default)]
pub struct Buffers {
    pub all: Vec<Buffer>,
    /// What growth is charged to, if not to the account that the thread has entered.
    pub account: Option<Arc<Account>>,
    undo: RefCell<UndoLog>,
}

impl Buffers {
    /// Makes a buffer at least `bytes` long.
    #[cold]
    pub fn grow(&mut self, buffer: usize, bytes: usize) -> Result<()> {
        let _entered = self.account.as_ref().map(Account::enter);
        self.all[buffer].grow(bytes)
    }

    /// The most that the undo log takes for so many writes of so many bytes in all.
    pub const fn log_bytes(writes: usize, bytes: usize) -> usize {
        writes.saturating_mul(size_of::<Trailer>()).saturating_add(bytes)
    }

    /// Makes room for so many loans, and for an undo log of so many bytes.
    pub fn reserve_log(&mut self, loans: usize, bytes: usize) -> Result<()> {
        let log = self.undo.get_mut();
        log.loans.reserve(loans);
        if bytes > log.entries.len() {
            log.entries.reserve(bytes)?;
            log.entries.touch();
        }
        Ok(())
    }

    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        self.all.iter().map(Buffer::len).sum::<usize>() + self.undo.borrow().entries.len()
    }

    /// Marks the first buffer that is not yet lent as lent, with `len` bytes in use.
    #[inline]
    pub fn borrow(&mut self, len: usize) {
        self.undo.get_mut().loans.push(Loan { len, allowance: Some(len) });
    }

    /// Logs the bytes at `address` before they are overwritten, if they are lent.
    pub fn save(&self, address: *const u8, len: usize) -> Result<()> {
        let UndoLog { loans, entries, end } = &mut *self.undo.borrow_mut();
        for (number, (loan, buffer)) in loans.iter_mut().zip(&self.all).enumerate() {
            let offset = address.addr().wrapping_sub(buffer.as_ptr().addr());
            let Some(allowance) = loan.allowance.filter(|_| offset < loan.len) else { continue };
            let len = len.min(loan.len - offset);
            let left = allowance.checked_sub(Self::log_bytes(1, len));
            let (offset, len) = if left.is_some() { (offset, len) } else { (0, loan.len) };
            let new_end = *end + Self::log_bytes(1, len);
            if new_end > entries.len() {
                let _entered = self.account.as_ref().map(Account::enter);
                entries.grow(new_end)?;
            }
            let (bytes, trailer) = entries.bytes_mut()[*end..new_end].split_at_mut(len);
            bytes.copy_from_slice(&buffer.bytes()[offset..][..len]);
            trailer.copy_from_slice(bytemuck::bytes_of::<Trailer>(&[number, offset, len]));
            *end = new_end;
            loan.allowance = left;
        }
        Ok(())
    }

    /// Gives the lent buffers the contents that they were lent with.
    pub fn undo(&mut self) {
        let log = self.undo.get_mut();
        while let Some(start) = log.end.checked_sub(size_of::<Trailer>()) {
            let [buffer, offset, len]: Trailer = bytemuck::pod_read_unaligned(&log.entries.bytes()[start..log.end]);
            log.end = start - len;
            self.all[buffer].bytes_mut()[offset..][..len].copy_from_slice(&log.entries.bytes()[log.end..start]);
        }
    }

    /// Ends all loans, and keeps what was written.
    #[inline]
    pub fn end_loans(&mut self) {
        let log = self.undo.get_mut();
        log.loans.clear();
        log.end = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_writes_are_undone_with_a_log_of_bounded_size() {
        for writes in [1, 5, 40, 5000] {
            let mut buffers = Buffers::default();
            buffers.all.push(Buffer::zeroed(1000).unwrap());
            buffers.all[0].bytes_mut().iter_mut().zip(0..).for_each(|(byte, at)| *byte = (at % 251) as u8);
            let before = buffers.all[0].bytes().to_vec();
            buffers.borrow(1000);
            for write in 0..writes {
                let at = write * 37 % 990;
                buffers.save(&buffers.all[0].bytes()[at], 10).unwrap();
                buffers.all[0].bytes_mut()[at..at + 10].fill(write as u8);
                if write == 3 {
                    buffers.grow(0, 5000).unwrap();
                }
            }
            assert!(buffers.undo.borrow().end <= Buffers::log_bytes(1, 2000));
            buffers.undo();
            assert_eq!(buffers.all[0].bytes()[..1000], before);
        }
    }
}
