//! The `cidata` CD from which Talos' `nocloud` platform takes a static address on a bridge.
//!
//! It is the least ISO 9660 that holds two small files: each part takes one sector.

use serde_json::json;

use butler_model::NodeName;
use butler_ports::StaticAddress;

const SECTOR: usize = 2048;
const DESCRIPTOR: u32 = 16;
const TERMINATOR: u32 = 17;
const PATH_TABLES: [u32; 2] = [18, 19];
const ROOT: u32 = 20;
/// Linux reads ahead, and fails on a medium that ends where its data does.
const SECTORS: u32 = 256;

pub const MAGIC: &[u8; 5] = b"CD001";
pub const MAGIC_AT: u64 = DESCRIPTOR as u64 * SECTOR as u64 + 1;

pub fn iso(node: &NodeName, wanted: &StaticAddress) -> Vec<u8> {
    let meta = json!({"instance-id": node, "local-hostname": node});
    // On this platform Talos boots with `net.ifnames=0`.
    let network = json!({"version": 2, "ethernets": {"eth0": {
        "addresses": [wanted.address],
        "gateway4": wanted.gateway,
        "nameservers": {"addresses": wanted.nameservers},
    }}});
    // Linux shows these names in lower case, and without their endings.
    let files = [("META-DATA.;1", meta), ("NETWORK-CONFIG.;1", network)];

    let mut iso = vec![0; SECTORS as usize * SECTOR];
    let mut put = |sector: u32, bytes: &[u8]| {
        iso[sector as usize * SECTOR..][..bytes.len()].copy_from_slice(bytes);
    };
    let mut root = [directory(0), directory(1)].concat();
    for (sector, (name, content)) in (ROOT + 1..).zip(files) {
        let content = content.to_string();
        root.extend(record(name.as_bytes(), sector, content.len(), 0));
        put(sector, content.as_bytes());
    }
    put(ROOT, &root);
    put(DESCRIPTOR, &descriptor());
    put(TERMINATOR, &[&[255], &MAGIC[..], &[1]].concat());
    let [little, big] = PATH_TABLES;
    put(
        little,
        &[&[1, 0], &ROOT.to_le_bytes()[..], &[1, 0]].concat(),
    );
    put(big, &[&[1, 0], &ROOT.to_be_bytes()[..], &[0, 1]].concat());
    iso
}

/// The primary volume descriptor: ECMA-119, 8.4.
fn descriptor() -> Vec<u8> {
    const PATH_TABLE_BYTES: u32 = 10;
    let [little, big] = PATH_TABLES;
    let fields: [&[u8]; 19] = [
        &[1],
        MAGIC,
        &[1, 0],
        &[b' '; 32],
        &format!("{:32}", "CIDATA").into_bytes(),
        &[0; 8],
        &both_ways(SECTORS),
        &[0; 32],
        &[1, 0, 0, 1, 1, 0, 0, 1], // the first of one volume
        &[0, 8, 8, 0],             // the sector's size
        &both_ways(PATH_TABLE_BYTES),
        &little.to_le_bytes(),
        &[0; 4],
        &big.to_be_bytes(),
        &[0; 4],
        &directory(0),
        &[b' '; 623],                     // names of publishers and the like
        &b"0000000000000000\0".repeat(4), // dates, all unset
        &[1],
    ];
    fields.concat()
}

/// The root, as itself (0) or as its own parent (1).
fn directory(name: u8) -> Vec<u8> {
    record(&[name], ROOT, SECTOR, 2)
}

/// A directory record: ECMA-119, 9.1.
fn record(name: &[u8], sector: u32, bytes: usize, flags: u8) -> Vec<u8> {
    let length = (33 + name.len()).next_multiple_of(2);
    let fields: [&[u8]; 8] = [
        &[length as u8, 0],
        &both_ways(sector),
        &both_ways(bytes as u32),
        &[70, 1, 1, 0, 0, 0, 0], // 1970
        &[flags, 0, 0],
        &[1, 0, 0, 1],
        &[name.len() as u8],
        name,
    ];
    let mut record = fields.concat();
    record.resize(length, 0);
    record
}

fn both_ways(number: u32) -> Vec<u8> {
    [number.to_le_bytes(), number.to_be_bytes()].concat()
}
