//! Bounds on what a file can ask for. Each is far above real use.

/// The size of butler.yaml, and of each patch file.
pub const FILE_BYTES: usize = 4 << 20;
/// The text in a file once its aliases are expanded, and in all patch files together.
pub const TEXT_BYTES: usize = 16 << 20;
/// Keys and values in a file once its aliases are expanded.
pub const VALUES: usize = 250_000;
/// Lists and maps inside one another.
pub const DEPTH: usize = 64;
/// Items in one of butler's own lists.
pub const ITEMS: usize = 10_000;
/// Cells in a row of a CSV file: as many as a spreadsheet can have.
pub const COLUMNS: usize = 16_384;
pub const NODES: u32 = 5_000;
/// Each of `gitops.url`, `branch` and `path`, which have to fit into one event together.
pub const GIT_NAME_BYTES: usize = 500;
/// Errors, and warnings, shown at once.
pub const PROBLEMS: usize = 50;
pub const ADDONS: usize = 200;
