//! The libvirt provider against a real libvirtd and QEMU. The guests boot no Talos.
//!
//! It needs root, so it runs only by name: `cargo test --test libvirt`. Each test has a host of its
//! own, in namespaces with no route out.
#![cfg(test)]

#[expect(
    dead_code,
    unused_imports,
    reason = "the other tests use more of the harness"
)]
#[path = "../e2e/lab/mod.rs"]
mod lab;
#[path = "../e2e/web.rs"]
mod web;

mod adapter;
mod daemon;
mod host;

mod acceptance;
mod checks;
mod contract;
mod images;
mod life;
mod machines;
mod resize;

fn binary() -> &'static std::path::Path {
    env!("CARGO_BIN_EXE_butler").as_ref()
}
