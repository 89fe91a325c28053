//! What a command needs before it can start: the file, the state folder, its lock and the adapters.

pub mod checks;
pub mod clusters;
pub mod file;
pub mod global;
pub mod operation;
pub mod origin;
pub mod sandbox;
pub mod scratch;
pub mod session;
pub mod wiring;
pub mod write_lock;
