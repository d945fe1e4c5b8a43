//! Makes the saves to one folder take turns, in this process and others.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What is locked in a folder on Windows, which cannot lock the folder itself. The last holder removes it.
pub const LOCK_FILE: &str = ".graphstate-lock";

/// While it lives, no other save writes to the same folder.
#[derive(Default)]
pub struct FolderLock(Option<(File, PathBuf)>);

impl FolderLock {
    /// Waits for the lock. Where a folder cannot be opened or locked, saves do not wait for each other.
    pub fn exclusive(folder: &Path) -> Self {
        Self::wait(folder, true)
    }

    /// As [`Self::exclusive`], for a reader. Readers do not wait for each other, and write nothing.
    pub fn shared(folder: &Path) -> Self {
        Self::wait(folder, false)
    }

    fn wait(folder: &Path, is_exclusive: bool) -> Self {
        let lock = if is_exclusive { File::lock } else { File::lock_shared };
        loop {
            match open(folder, is_exclusive).and_then(|file| lock(&file).map(|()| file)) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                locked => return Self(locked.ok().map(|file| (file, folder.into()))),
            }
        }
    }

    pub fn is_held(&self) -> bool {
        self.0.is_some()
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        let Some((file, folder)) = self.0.take() else { return };
        // Closing is not enough, because a child that the host forked meanwhile shares the lock.
        let _ = file.unlock();
        drop(file);
        if cfg!(windows) {
            // This fails while another holds the file open.
            let _ = fs::remove_file(folder.join(LOCK_FILE));
        }
    }
}

/// Tries `action` again while Windows refuses it as it does when another has the file open. The pauses grow by a
/// millisecond each, up to `most_retries`.
pub fn when_free<T>(most_retries: u64, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
    const ERROR_ACCESS_DENIED: i32 = 5;
    const ERROR_SHARING_VIOLATION: i32 = 32;
    let is_in_use = |cause: &io::Error| {
        cfg!(windows) && matches!(cause.raw_os_error(), Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION))
    };
    for pause in 1..=most_retries {
        match action() {
            Err(cause) if is_in_use(&cause) => std::thread::sleep(Duration::from_millis(pause)),
            outcome => return outcome,
        }
    }
    action()
}

#[cfg(not(windows))]
fn open(folder: &Path, _creates: bool) -> io::Result<File> {
    File::open(folder)
}

/// Nobody can remove the file while it is open, so all who wait for it wait for the same one.
#[cfg(windows)]
fn open(folder: &Path, creates: bool) -> io::Result<File> {
    use std::os::windows::fs::OpenOptionsExt;

    const FILE_SHARE_READ_AND_WRITE: u32 = 3;
    let mut options = File::options();
    options.read(true).write(creates).create(creates).share_mode(FILE_SHARE_READ_AND_WRITE);
    // A removal is over at once, and a folder that may not be written gives the same error for ever.
    when_free(20, || options.open(folder.join(LOCK_FILE)))
}
