//! Finding a model or a checkpoint from the paths that people give.

use std::fs;
use std::path::Path;

use graphstate::formats::{read_files, read_path};
use graphstate::{ErrorKind, State};
use tempfile::tempdir;

use crate::reading::{files, fixture, refused};
use crate::support::tensor;

const META_FILES: [&str; 3] = ["meta", "index", "data-00000-of-00001"];
const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:0123abcd\nsize 12345\n";

fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn copy_model(name: &str, folder: &Path) {
    files(name).iter().for_each(|(file, bytes)| write(&folder.join(file), bytes));
}

/// The `meta` model, whose `w` is [2, 3], under another prefix.
fn copy_checkpoint(folder: &Path, prefix: &str) {
    for suffix in META_FILES {
        write(&folder.join(format!("{prefix}.{suffix}")), fs::read(fixture(&format!("meta/model.{suffix}"))).unwrap());
    }
}

fn imported(path: &Path) -> State {
    let state = State::new();
    state.import_file(path).unwrap();
    state
}

fn values(state: &State, key: &str) -> Vec<f32> {
    state.variables().get(key).unwrap().values().unwrap().to_vec()
}

#[cfg(unix)]
fn link(target: impl AsRef<Path>, path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(target, path).unwrap();
}

#[cfg(unix)]
#[test]
fn links_may_lead_to_where_the_main_file_lies() {
    let root = tempdir().unwrap();
    let (snapshot, runfiles) = (root.path().join("snapshots/abc"), root.path().join("runfiles"));
    for (index, (name, bytes)) in files("module").iter().enumerate() {
        write(&root.path().join(format!("blobs/{index}")), bytes);
        link(format!("{}blobs/{index}", "../".repeat(2 + name.matches('/').count())), &snapshot.join(name));
        link(fixture("module").join(name), &runfiles.join(name));
    }
    for folder in [&snapshot, &runfiles] {
        assert_eq!(values(&imported(&folder.join("saved_model.pb")), "scale"), [2.0]);
        let state = imported(folder);
        state.variables().put("scale", tensor(&[], &[7f32]));
        state.restore_checkpoint(folder.join("variables/variables")).unwrap();
        assert_eq!(values(&state, "scale"), [2.0]);
    }
    for name in META_FILES.map(|suffix| format!("model.{suffix}")) {
        link(fixture("meta").join(&name), &runfiles.join(&name));
    }
    assert_eq!(values(&imported(&runfiles.join("model.meta")), "w"), [2.0, 3.0]);

    let shard = snapshot.join("variables/variables.data-00000-of-00001");
    fs::copy(&shard, root.path().join("elsewhere")).and_then(|_| fs::remove_file(&shard)).unwrap();
    link(root.path().join("elsewhere"), &shard);
    refused(read_path(&snapshot, None), ErrorKind::Io, "leads out of the model's folder");
}

#[test]
fn a_serving_folder_gives_its_highest_version() {
    let root = tempdir().unwrap();
    copy_model("sharded", &root.path().join("9"));
    copy_model("module", &root.path().join("10"));
    copy_model("sharded", &root.path().join("temp-11"));
    write(&root.path().join("12"), "a file is no version");
    assert_eq!(values(&imported(root.path()), "scale"), [2.0]);
    fs::create_dir(root.path().join("013")).unwrap();
    refused(read_path(root.path(), None), ErrorKind::Format, "013\": it is no SavedModel");
    copy_model("sharded", root.path());
    assert_eq!(values(&imported(root.path()), "offset"), [0.5]);
}

#[test]
fn a_prefix_means_the_meta_graph_beside_it() {
    let root = tempdir().unwrap();
    copy_checkpoint(root.path(), "model.ckpt-100");
    let prefix = root.path().join("model.ckpt-100");
    assert_eq!(values(&imported(&prefix), "w"), [2.0, 3.0]);
    fs::remove_file(root.path().join("model.ckpt-100.meta")).unwrap();
    refused(read_path(&prefix, None), ErrorKind::Unsupported, "holds values but no graph");
}

#[test]
fn a_checkpoint_file_names_the_latest_checkpoint_of_its_folder() {
    let root = tempdir().unwrap();
    let (folder, list) = (root.path(), root.path().join("checkpoint"));
    copy_checkpoint(folder, "model.ckpt-100");
    copy_checkpoint(folder, "model.ckpt-200");
    let state = imported(&fixture("meta/model.meta"));
    state.variables().put("w", tensor(&[2], &[5f32, 6.0]));
    state.save_checkpoint(folder.join("model.ckpt-100")).unwrap();
    for named in ["model.ckpt-100", "./model.ckpt-100", "/gone/run/model.ckpt-100", r"C:\\run\\model.ckpt-100"] {
        let others = "all_model_checkpoint_paths: \"model.ckpt-200\"\nlast_preserved_timestamp: 1.5\n";
        write(&list, format!("model_checkpoint_path: \"{named}\"\n{others}"));
        assert_eq!(values(&imported(folder), "w"), [5.0, 6.0]);
        state.variables().put("w", tensor(&[2], &[0f32; 2]));
        state.restore_checkpoint(folder).unwrap();
        assert_eq!(values(&state, "w"), [5.0, 6.0]);
    }
    refused(read_path(&list, None), ErrorKind::Unsupported, "import that folder");
    write(&list, "model_checkpoint_path: \"model.ckpt-300\"");
    refused(read_path(folder, None), ErrorKind::Io, "it names \"model.ckpt-300\"");
    refused(state.restore_checkpoint(folder), ErrorKind::Io, "it names \"model.ckpt-300\"");

    copy_checkpoint(folder, "best");
    write(&folder.join("inner/checkpoint"), "model_checkpoint_path: \"../best\"");
    refused(state.restore_checkpoint(folder.join("inner")), ErrorKind::Io, "it names \"../best\"");
}

#[test]
fn a_git_lfs_pointer_in_place_of_any_file_is_named() {
    let whole = files("sharded");
    for (pointer, _) in &whole {
        let content = |name, bytes| if name == pointer { POINTER.as_bytes() } else { bytes };
        let files: Vec<_> = whole.iter().map(|(name, bytes)| (&**name, content(name, &bytes[..]))).collect();
        let root = tempdir().unwrap();
        files.iter().for_each(|(name, bytes)| write(&root.path().join(name), bytes));
        let name = pointer.rsplit('/').next().unwrap();
        for result in [read_files(&files, None), read_path(root.path(), None)] {
            refused(result, ErrorKind::Unsupported, &format!("{name}\": it is a Git LFS pointer"));
        }
    }
}

#[test]
fn a_chunked_saved_model_is_named() {
    let root = tempdir().unwrap();
    let file = root.path().join("saved_model.cpb");
    write(&file, b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f\0\0\0\0");
    for path in [root.path(), &file] {
        refused(read_path(path, None), ErrorKind::Unsupported, "chunked format (saved_model.cpb)");
    }
}
