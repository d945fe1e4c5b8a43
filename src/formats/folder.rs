//! The files of a model, on disk or in memory.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use base::error::{Error, Result, ensure, error};
use base::limits::{self, Limit};
use base::tensor::Buffer;

/// An error of the operating system, with the path that it concerns.
pub fn io_error(path: &Path, cause: &io::Error) -> Error {
    error!(Io, "\"{}\": {cause}", path.display())
}

/// Room for a file or a message of `size` bytes.
pub fn reserve(size: u64) -> Result<Buffer> {
    let most = limits::MESSAGE_BYTES;
    ensure!(size <= most as u64, Limit, "{size} bytes are past protobuf's limit of {most}");
    Buffer::zeroed(size as usize)
}

trait ReadSeek: Read + Seek {
    fn file(&self) -> Option<&File> {
        None
    }
}

impl ReadSeek for Cursor<&[u8]> {}

impl ReadSeek for File {
    fn file(&self) -> Option<&File> {
        Some(self)
    }
}

/// A file that is open for reading.
pub struct InputFile<'a> {
    stream: Box<dyn ReadSeek + 'a>,
    len: u64,
}

impl<'a> InputFile<'a> {
    fn new(stream: impl ReadSeek + 'a, len: u64) -> Result<Self> {
        Limit::FileBytes.check(len as usize, format_args!("a file of {len} bytes"))?;
        let mut source = Self { stream: Box::new(stream), len };
        ensure!(
            !source.is_lfs_pointer()?,
            Unsupported,
            "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
        );
        Ok(source)
    }

    fn is_lfs_pointer(&mut self) -> Result<bool> {
        const START: &[u8] = b"version https://git-lfs";
        const MOST_BYTES: u64 = 1024;
        let mut start = [0; START.len()];
        if (START.len() as u64..MOST_BYTES).contains(&self.len) {
            self.read_into(0, &mut start)?;
        }
        Ok(start == START)
    }

    pub fn memory(bytes: &'a [u8]) -> Result<Self> {
        Self::new(Cursor::new(bytes), bytes.len() as u64)
    }

    /// Opens a regular file. A pipe or a device could block, or never end.
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause| io_error(path, &cause);
        ensure!(path.metadata().map_err(failed)?.is_file(), Io, "\"{}\" is not a regular file", path.display());
        let file = File::open(path).map_err(failed)?;
        let len = file.metadata().map_err(failed)?.len();
        Self::new(file, len).map_err(|cause| cause.within(format_args!("\"{}\"", path.display())))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The file, unless it is in memory.
    pub fn file(&self) -> Option<&File> {
        self.stream.file()
    }

    /// Fails unless the file has `size` bytes at `offset`.
    pub fn check_range(&self, offset: u64, size: u64) -> Result<()> {
        let end = offset.saturating_add(size);
        ensure!(end <= self.len, Format, "the file is cut short: it has {} bytes, and needs {end}", self.len);
        Ok(())
    }

    pub fn read_into(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let read = self.stream.seek(SeekFrom::Start(offset)).and_then(|_| self.stream.read_exact(buffer));
        read.map_err(|cause| error!(Io, "{cause}"))
    }

    pub fn read(&mut self, offset: u64, size: u64) -> Result<Bytes> {
        let mut bytes = reserve(size)?;
        self.read_into(offset, bytes.bytes_mut())?;
        Ok(Bytes::from_owner(bytes))
    }

    pub fn read_all(mut self) -> Result<Bytes> {
        self.read(0, self.len)
    }
}

/// Where a model's files are.
#[derive(Clone, Copy)]
pub enum Folder<'a> {
    Disk(&'a Path),
    /// A folder on disk, with the name of the model's main file in it.
    Model(&'a Path, &'a str),
    /// Each file's name, relative to the folder, with its content.
    Memory(&'a [(&'a str, &'a [u8])]),
}

impl<'a> Folder<'a> {
    /// The folder that holds `path`, and the name that it has there.
    pub fn around(path: &'a Path) -> Result<(Self, &'a str)> {
        let name = path.file_name().and_then(|name| name.to_str());
        let name = name.ok_or_else(|| error!(InvalidArgument, "\"{}\" does not end in a name", path.display()))?;
        Ok((Self::Disk(parent(path)), name))
    }

    /// The same folder, whose links may also lead to anything under the folder where the file `main` really lies. That
    /// is how the caches of Hugging Face and Bazel hold a model.
    pub fn with_main(self, main: &'a str) -> Self {
        match self {
            Self::Disk(folder) | Self::Model(folder, _) => Self::Model(folder, main),
            Self::Memory(_) => self,
        }
    }

    /// Whether it has an entry of this name.
    pub fn has(self, name: &str) -> bool {
        match self {
            Self::Disk(folder) | Self::Model(folder, _) => folder.join(name).exists(),
            Self::Memory(files) => find(files, name).is_some(),
        }
    }

    /// Opens a file, if it exists.
    pub fn open(self, name: &str) -> Result<Option<InputFile<'a>>> {
        let folder = match self {
            Self::Disk(folder) | Self::Model(folder, _) => folder,
            Self::Memory(files) => {
                let source = find(files, name).map(InputFile::memory).transpose();
                return source.map_err(|cause| cause.within(format_args!("\"{name}\"")));
            }
        };
        let path = folder.join(name);
        let real = match path.canonicalize() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            real => real.map_err(|cause| io_error(&path, &cause))?,
        };
        let resolve = |path: &Path| path.canonicalize().map_err(|cause| io_error(path, &cause));
        let is_inside = real.starts_with(resolve(folder)?)
            || matches!(self, Self::Model(_, main) if real.starts_with(parent(&resolve(&folder.join(main))?)));
        ensure!(
            is_inside,
            Io,
            "\"{name}\" is a link that leads out of the model's folder; copy the model with its links resolved (cp -rL)"
        );
        InputFile::open(&real).map(Some)
    }
}

fn find<'a>(files: &[(&str, &'a [u8])], name: &str) -> Option<&'a [u8]> {
    let is_named = |known: &str| known.replace('\\', "/").trim_start_matches("./") == name;
    files.iter().find(|(known, _)| is_named(known)).map(|&(_, bytes)| bytes)
}

/// The folder that holds `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
