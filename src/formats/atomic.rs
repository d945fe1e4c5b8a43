//! Replaces files and folders so that a crash or a full disk leaves the old or the new one whole.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::folder::{io_error, parent};
use base::error::{Result, ensure};

/// While it lives, no other save, in this process or another, writes to the same folder.
pub struct FolderLock(Option<File>);

impl FolderLock {
    /// Waits for the lock. Where a folder cannot be opened or locked, saves do not wait for each other.
    pub fn exclusive(folder: &Path) -> Self {
        Self::wait(folder, File::lock)
    }

    /// As [`Self::exclusive`], for a reader. Readers do not wait for each other.
    pub fn shared(folder: &Path) -> Self {
        Self::wait(folder, File::lock_shared)
    }

    fn wait(folder: &Path, lock: fn(&File) -> io::Result<()>) -> Self {
        loop {
            match File::open(folder).and_then(|folder| lock(&folder).map(|()| folder)) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                locked => return Self(locked.ok()),
            }
        }
    }

    /// A name beside `destination` that no other save is using. Under a lock it is always the same, so that saves which
    /// are killed do not pile up.
    fn staging_path(&self, destination: &Path, role: &str) -> PathBuf {
        let name = destination.file_name().unwrap_or_default().display();
        // A forked child has its parent's hash keys, and another machine's process may have the same id.
        let unique = || format!("-{:016x}", RandomState::new().hash_one(std::process::id()));
        let suffix = if self.0.is_some() { String::new() } else { unique() };
        destination.with_file_name(format!(".{name}.{role}{suffix}"))
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough, because a child that the host forked meanwhile shares the lock.
        if let Some(folder) = &self.0 {
            let _ = folder.unlock();
        }
    }
}

/// A file or folder that is complete under a temporary name beside its destination. Dropping it removes that name.
pub struct Staged {
    temporary: PathBuf,
    destination: PathBuf,
}

impl Staged {
    fn beside(lock: &FolderLock, destination: &Path, role: &str) -> Self {
        let staged = Self { temporary: lock.staging_path(destination, role), destination: destination.into() };
        staged.discard();
        staged
    }

    /// Stages the concatenation of `parts`. Two files for one destination differ in `role`.
    pub fn file(lock: &FolderLock, destination: &Path, role: &str, parts: &[&[u8]]) -> Result<Self> {
        let old = fs::metadata(destination).ok();
        ensure!(
            old.as_ref().is_none_or(fs::Metadata::is_file),
            Io,
            "\"{}\" is not a regular file",
            destination.display()
        );
        let staged = Self::beside(lock, destination, role);
        staged.attempt(|| {
            let file = File::create_new(&staged.temporary)?;
            if let Some(old) = old {
                file.set_permissions(old.permissions())?;
            }
            let mut writer = BufWriter::new(&file);
            for part in parts {
                writer.write_all(part)?;
            }
            writer.flush()?;
            file.sync_all()
        })?;
        Ok(staged)
    }

    /// Stages the same content for another destination.
    pub fn twin(&self, lock: &FolderLock, destination: &Path) -> Result<Self> {
        let twin = Self::beside(lock, destination, "twin");
        twin.attempt(|| link_or_copy(&self.temporary, &twin.temporary))?;
        Ok(twin)
    }

    /// Stages a folder that holds what `destination` does, apart from the entries named in `replaced`.
    pub fn folder(lock: &FolderLock, destination: &Path, replaced: &[&str]) -> Result<Self> {
        let staged = Self::beside(lock, destination, "new");
        let mut pending = vec![(destination.to_owned(), staged.temporary.clone(), replaced)];
        while let Some((from, to, skipped)) = pending.pop() {
            staged.attempt(|| {
                fs::create_dir(&to)?;
                for entry in fs::read_dir(&from)? {
                    let (entry, name) = entry.map(|entry| (entry.file_type(), entry.file_name()))?;
                    match entry?.is_dir() {
                        _ if skipped.iter().any(|skipped| name == *skipped) => {}
                        true => pending.push((from.join(&name), to.join(&name), &[])),
                        false => link_or_copy(&from.join(&name), &to.join(&name))?,
                    }
                }
                fs::set_permissions(&to, fs::metadata(&from)?.permissions())
            })?;
        }
        Ok(staged)
    }

    /// Where it is until it is committed.
    pub fn path(&self) -> &Path {
        &self.temporary
    }

    /// Puts it in its destination's place, in one step.
    pub fn commit(self) -> Result<()> {
        self.attempt(|| match self.temporary.is_dir() {
            true => exchange(&self.temporary, &self.destination),
            false => fs::rename(&self.temporary, &self.destination),
        })?;
        // Some systems cannot sync a folder. The rename has happened all the same.
        let _ = File::open(parent(&self.destination)).and_then(|folder| folder.sync_all());
        Ok(())
    }

    fn attempt(&self, action: impl FnOnce() -> io::Result<()>) -> Result<()> {
        action().map_err(|cause| io_error(&self.destination, &cause))
    }

    fn discard(&self) {
        let _ = fs::remove_file(&self.temporary).or_else(|_| fs::remove_dir_all(&self.temporary));
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.discard();
    }
}

/// Writes one file. If `path` is a link, the file that it leads to is replaced.
pub fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let lock = FolderLock::exclusive(parent(&path));
    Staged::file(&lock, &path, "new", &[content])?.commit()
}

/// Gives a file a second name, or a copy on a file system that has no links.
fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|_| fs::copy(from, to).and_then(|_| File::open(to)?.sync_all()))
}

fn exchange(a: &Path, b: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    let swapped = {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE).map_err(io::Error::from)
    };
    #[cfg(not(any(target_os = "linux", target_os = "macos")))]
    let swapped = Err(io::Error::from(io::ErrorKind::Unsupported));
    swapped.map_err(|cause| io::Error::other(format!("cannot be replaced in one step ({cause}); save to a new folder")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saves_that_have_no_lock_leave_each_others_files_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("graph.pb");
        let staged =
            [b"1", b"2"].map(|content| (Staged::file(&FolderLock(None), &path, "new", &[content]).unwrap(), content));
        write_file(&path, b"3").unwrap();
        for (file, content) in staged {
            file.commit().unwrap();
            assert_eq!(fs::read(&path).unwrap(), content);
        }
    }
}
