//! A save beside other saves, reads and signals.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use graphstate::builder::Variable;
use graphstate::{Result, State};

use crate::support::tensor;

/// A model in which every variable holds `version`, and has a shape that depends on it if it is `reshaped`.
fn version(version: usize, reshaped: bool) -> State {
    let (state, size) = (State::new(), if reshaped { version } else { 1 });
    let value = || Variable::of(tensor(&[size], &vec![version as f32; size]));
    state.build(|b| (0..20).try_for_each(|_| b.variable("", value()).map(drop))).unwrap();
    state.initialise_all().unwrap();
    state
}

/// Reads again and again while another thread saves two versions in turn.
fn read_during_saves(reshaped: bool, save: impl Fn(&State) -> Result<()> + Sync, read: impl Fn() -> Result<State>) {
    let (versions, is_done) = ([1, 2].map(|number| version(number, reshaped)), AtomicBool::new(false));
    save(&versions[0]).unwrap();
    thread::scope(|threads| {
        threads.spawn(|| {
            let saved = versions.iter().cycle().take(20).try_for_each(&save);
            is_done.store(true, Ordering::Release);
            saved.unwrap();
        });
        while !is_done.load(Ordering::Acquire) {
            let values = read().unwrap().variables().all();
            assert!(versions.iter().any(|version| version.variables().all() == values));
        }
    });
}

#[test]
fn a_read_during_a_save_gets_the_old_or_the_new_files() {
    let root = tempfile::tempdir().unwrap();
    let model = root.path().join("model");
    let prefix = model.join("variables/variables");
    let import = || {
        let state = State::new();
        state.import_file(&model).map(|()| state)
    };
    let blank = version(3, false);
    let restore = || {
        let state = blank.fork().unwrap();
        state.restore_checkpoint(&prefix).map(|()| state)
    };
    read_during_saves(true, |state| state.save_model(&model), import);
    read_during_saves(false, |state| state.save_model(&model), restore);
    read_during_saves(false, |state| state.save_checkpoint(&prefix), import);
    read_during_saves(false, |state| state.save_checkpoint(&prefix), restore);
}

#[cfg(unix)]
#[test]
#[allow(unsafe_code, reason = "the standard library has no signals")]
fn a_signal_does_not_end_the_wait_for_another_save() {
    use std::fs;
    use std::os::unix::thread::JoinHandleExt;

    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: all zeros are a valid action, here without SA_RESTART, and the handler does nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore as *const () as usize;
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()), 0);
    }
    let (folder, state) = (tempfile::tempdir().unwrap(), version(1, false));
    let (path, other) = (folder.path().join("graph.pb"), fs::File::open(folder.path()).unwrap());
    other.lock().unwrap();
    let saving = thread::spawn(move || state.export_file(path, Default::default()));
    for _ in 0..200 {
        // SAFETY: the thread has not been joined, so its id is valid.
        unsafe { libc::pthread_kill(saving.as_pthread_t(), libc::SIGUSR1) };
        thread::sleep(std::time::Duration::from_millis(1));
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    other.unlock().unwrap();
    saving.join().unwrap().unwrap();
    assert!(folder.path().join("graph.pb").is_file());
}
