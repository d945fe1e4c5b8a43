//! Replaces files and folders so that a crash or a full disk leaves the old or the new one whole.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::folder::{io_error, parent};
use super::lock::{FolderLock, LOCK_FILE, when_free};
use base::error::{Result, ensure};

/// The role of a folder that has made way for a new one, which has yet to take its name.
const ASIDE: &str = "old";

/// A name beside `destination` that is hidden, and the same for every save.
fn hidden(destination: &Path, role: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([destination.file_name().unwrap_or_default(), ".".as_ref(), role.as_ref()]);
    destination.with_file_name(name)
}

/// A name beside `destination` that no other save is using. Under a lock it is always the same, so that saves which
/// are killed do not pile up.
fn staging_path(lock: &FolderLock, destination: &Path, role: &str) -> PathBuf {
    if lock.is_held() {
        return hidden(destination, role);
    }
    // A forked child has its parent's hash keys, and another machine's process may have the same id.
    hidden(destination, &format!("{role}-{:016x}", RandomState::new().hash_one(std::process::id())))
}

/// A file or folder that is complete under a temporary name beside its destination. Dropping it removes that name.
pub struct Staged {
    temporary: PathBuf,
    destination: PathBuf,
}

impl Staged {
    fn beside(lock: &FolderLock, destination: &Path, role: &str) -> Self {
        let staged = Self { temporary: staging_path(lock, destination, role), destination: destination.into() };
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
                        _ if name == LOCK_FILE || skipped.iter().any(|skipped| name == *skipped) => {}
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

    /// Puts it in its destination's place.
    pub fn commit(self) -> Result<()> {
        self.attempt(|| match self.temporary.is_dir() {
            true => exchange(&self.temporary, &self.destination)
                .or_else(|_| exchange_by_renames(&self.temporary, &self.destination)),
            false => rename(&self.temporary, &self.destination),
        })?;
        // Some systems cannot sync a folder. The rename has happened all the same.
        let _ = sync_folder(parent(&self.destination));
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

/// If `folder` is missing because a save has moved it aside, waits for that save, or undoes it if it was killed.
pub fn recover(folder: &Path) {
    if !folder.exists() && hidden(folder, ASIDE).exists() {
        recover_under(&FolderLock::shared(parent(folder)), folder);
    }
}

/// As [`recover`], for a caller that has locked the parent of `folder`.
pub fn recover_under(_lock: &FolderLock, folder: &Path) {
    if !folder.exists() {
        let _ = fs::rename(hidden(folder, ASIDE), folder);
    }
}

/// Gives a file a second name, or a copy on a file system that has no links.
fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|_| {
        // Windows syncs a file only through a handle that may write.
        let (mut original, mut copy) = (File::open(from)?, File::create_new(to)?);
        copy.set_permissions(original.metadata()?.permissions())?;
        io::copy(&mut original, &mut copy)?;
        copy.sync_all()
    })
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(windows)]
    {
        const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
        std::os::windows::fs::OpenOptionsExt::custom_flags(&mut options, FILE_FLAG_BACKUP_SEMANTICS).write(true);
    }
    options.read(true).open(folder)?.sync_all()
}

/// Windows may refuse while a reader, a virus scanner or an indexer has a file open, so there it tries for some seconds.
fn rename(from: &Path, to: &Path) -> io::Result<()> {
    when_free(100, || fs::rename(from, to))
}

/// Swaps two folders in one step, where the system and the file system can.
fn exchange(a: &Path, b: &Path) -> io::Result<()> {
    cfg_select! {
        any(target_os = "linux", target_os = "macos") => {
            use rustix::fs::{CWD, RenameFlags, renameat_with};
            Ok(renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE)?)
        }
        _ => {
            let _ = (a, b);
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}

/// As [`exchange`], with a moment in which `destination` is missing. Whoever finds it so calls [`recover`].
fn exchange_by_renames(new: &Path, destination: &Path) -> io::Result<()> {
    let aside = hidden(destination, ASIDE);
    let _ = fs::remove_dir_all(&aside);
    rename(destination, &aside)?;
    rename(new, destination).inspect_err(|_| drop(rename(&aside, destination)))?;
    // Were it removed under this name, a kill could leave a part of it to be recovered.
    let _ = rename(&aside, new);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saves_that_have_no_lock_leave_each_others_files_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("graph.pb");
        let staged = [b"1", b"2"]
            .map(|content| (Staged::file(&FolderLock::default(), &path, "new", &[content]).unwrap(), content));
        write_file(&path, b"3").unwrap();
        for (file, content) in staged {
            file.commit().unwrap();
            assert_eq!(fs::read(&path).unwrap(), content);
        }
    }

    #[test]
    fn folders_are_exchanged_by_renames_and_a_save_that_was_killed_between_them_is_undone() {
        let root = tempfile::tempdir().unwrap();
        let [new, model] = ["new", "model"].map(|name| {
            fs::create_dir(root.path().join(name)).unwrap();
            fs::write(root.path().join(name).join("file"), name).unwrap();
            root.path().join(name)
        });
        let content = |folder: &Path| fs::read_to_string(folder.join("file")).unwrap();
        fs::rename(&model, hidden(&model, ASIDE)).unwrap();
        recover(&model);
        assert_eq!(content(&model), "model");

        exchange_by_renames(&root.path().join("missing"), &model).unwrap_err();
        assert_eq!(content(&model), "model");

        exchange_by_renames(&new, &model).unwrap();
        assert_eq!([content(&model), content(&new)], ["new", "model"]);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 2);
    }
}
