//! Calls on a state from inside its own `build` or `look`, which hold the lock of its graph.

use graphstate::draw::Picture;
use graphstate::formats::{self, Export};
use graphstate::scopes::Arg;
use graphstate::{ErrorKind, Result, State};

use crate::support::assert_fails;

fn assert_busy<T>(result: Result<T>) {
    assert_fails(result, ErrorKind::Busy, "middle of building");
}

#[test]
fn a_call_that_would_wait_for_its_own_thread_is_busy() {
    let whole = Export { text: false, frozen: false, fetches: &[] };
    let source = State::new();
    source.build(|b| b.scalar(1f32)).unwrap();
    let file = source.export(whole).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let state = State::new();
    let edits_are_busy = || {
        assert_busy(state.import(formats::read_bytes(&file).unwrap()));
        assert_busy(state.edit(|_| Ok(())));
        assert_busy(state.scopes().register(1));
        assert_busy(state.space().set_name(Arg::new(-1, 0), "w"));
    };

    let built = state.build(|b| {
        edits_are_busy();
        assert_busy(state.fork());
        assert_busy(Picture::of_graph(&state, &[]));
        assert_busy(state.export(whole));
        assert_busy(state.save_model(folder.path().join("model")));
        assert_busy(state.save_checkpoint(folder.path().join("weights")));
        assert_busy(state.restore_checkpoint(folder.path().join("weights")));
        State::new().import(formats::read_bytes(&file)?)?;
        b.scalar(1f32)
    });
    built.unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    let exported = state.look(|_| {
        edits_are_busy();
        state.fork()?.export(whole)
    });
    assert_eq!(exported.unwrap(), file);
    state.scopes().register(1).unwrap();
}
