//! The fold: by example, and over arbitrary sequences of events.

mod properties;
mod transitions;

use super::samples::next_entry;
use super::{Event, State};

fn replayed(events: impl IntoIterator<Item = Event>) -> State {
    let mut state = State::default();
    for event in events {
        state.apply(&next_entry(&state, event)).unwrap();
    }
    state
}
