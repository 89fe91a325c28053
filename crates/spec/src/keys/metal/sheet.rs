//! EKS Anywhere's hardware CSV, as it is and as spreadsheets save it.
//!
//! A slipped delimiter can put a password in any column, so no message quotes a cell.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use super::host::{self, HostKeys, LabelsForm};
use crate::form::{Block, Form, Key, Place, Reader, fold, nearest};
use crate::keys::talos::DISK;
use crate::limits;
use crate::problem::{elsewhere, one_of};
use crate::yaml::{self, Node, Value};

const DELIMITERS: [u8; 4] = *b",;\t|";
const PASSWORD: &str = "bmc_password";

/// The columns that a row must not end before, which EKS Anywhere requires.
const ESSENTIAL: [&str; 7] = [
    "hostname",
    "ip_address",
    "mac",
    "netmask",
    "gateway",
    "nameservers",
    "disk",
];

/// Other headings that can mean only one thing, folded.
const SYNONYMS: [(&str, &str); 7] = [
    ("ip", "ip_address"),
    ("address", "ip_address"),
    ("macaddress", "mac"),
    ("subnetmask", "netmask"),
    ("dns", "nameservers"),
    ("vlan", "vlan_id"),
    ("bmcaddress", "bmc_ip"),
];

struct Row {
    /// The line that it starts on, from 1.
    number: usize,
    cells: Vec<String>,
}

struct Sheet<'a> {
    name: &'a str,
    delimiter: u8,
    /// The index of each known column.
    columns: BTreeMap<&'static str, usize>,
    width: usize,
}

pub fn read(
    name: &str,
    bytes: &[u8],
    place: &Place,
    reader: &mut Reader<'_>,
) -> Option<Vec<Key<HostKeys>>> {
    let text = match yaml::decode(bytes) {
        Ok((text, _)) => text,
        Err(problem) => {
            let what = format!("is no CSV file: {}", problem.what);
            return reader.refuse(place, &what, "save the sheet as CSV in UTF-8");
        }
    };
    let readings = DELIMITERS.into_iter().map(|it| Ok((it, rows(&text, it)?)));
    let readings = match readings.collect::<Result<_, String>>() {
        Ok(readings) => readings,
        Err(what) => return reader.refuse(place, &what, "check that it is the right file"),
    };
    let Some((delimiter, rows, header)) = best(readings) else {
        let fix = "start it with the columns' names, as in `hostname,ip_address,mac,disk,labels`";
        return reader.refuse(place, "has no header row with `ip_address`", fix);
    };
    if rows.len() > limits::ITEMS {
        let what = format!("has more than {} rows", limits::ITEMS);
        return reader.refuse(place, &what, "list fewer");
    }
    let (titles, rest) = rows.split_at(header);
    let (header, body) = rest.split_first()?;
    let sheet = Sheet::new(name, delimiter, header, reader)?;
    for row in titles.iter().filter(|row| !sheet.is_comment(row)) {
        if (row.cells.iter()).any(|cell| cell.trim().parse::<Ipv4Addr>().is_ok()) {
            let (what, fix) = ("is above the header", "move the header to the top");
            reader.report.error(sheet.row(row).problem(what, fix));
        }
    }
    let machines = body.iter().filter(|row| {
        let is_blank = row.cells.iter().all(|cell| cell.trim().is_empty());
        !is_blank && !sheet.is_comment(row) && !row.is_header()
    });
    Some(machines.map(|row| sheet.host(row, reader)).collect())
}

/// The delimiter under which the header has the most known columns, the rows, and the header's
/// index among them.
fn best(readings: Vec<(u8, Vec<Row>)>) -> Option<(u8, Vec<Row>, usize)> {
    let readings = readings.into_iter().rev().filter_map(|(delimiter, rows)| {
        let header = rows.iter().position(Row::is_header)?;
        let known = rows.get(header)?.cells.iter().filter_map(|it| column(it));
        Some((known.count(), (delimiter, rows, header)))
    });
    Some(readings.max_by_key(|(known, _)| *known)?.1)
}

/// Stops just past the limit of rows. The error continues a sentence about the file.
fn rows(text: &str, delimiter: u8) -> Result<Vec<Row>, String> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false);
    let records = builder.flexible(true).from_reader(text.as_bytes());
    let row = |record: csv::StringRecord| {
        let position = record.position()?;
        // The reader's position is from before the empty lines that it skips.
        let rest = text.get(usize::try_from(position.byte()).ok()?..)?;
        let skipped = rest.len() - rest.trim_start_matches('\n').len();
        Some(Row {
            number: usize::try_from(position.line()).ok()? + skipped,
            cells: record.iter().map(str::to_owned).collect(),
        })
    };
    let mut rows = Vec::new();
    for record in records.into_records().flatten().take(limits::ITEMS + 1) {
        if record.len() > limits::COLUMNS {
            return Err(format!("has more than {} columns", limits::COLUMNS));
        }
        rows.extend(row(record));
    }
    Ok(rows)
}

/// Every cell of the file may be tried as a heading, so this has to be quick.
fn column(heading: &str) -> Option<&'static str> {
    static COLUMNS: LazyLock<BTreeMap<String, &str>> = LazyLock::new(|| {
        let fields = HostKeys::FIELDS.iter().map(|field| (*field, *field));
        let names = SYNONYMS.into_iter().chain(fields);
        names.map(|(name, field)| (fold(name), field)).collect()
    });
    if heading.is_empty() {
        return None;
    }
    let folded = fold(&heading.replace(|c: char| !c.is_alphanumeric(), ""));
    COLUMNS.get(&folded).copied()
}

impl Row {
    /// No machine's row names the column, and has no address in it.
    fn is_header(&self) -> bool {
        let names_address = |cell: &String| column(cell) == Some("ip_address");
        let is_address = |cell: &String| cell.trim().parse::<Ipv4Addr>().is_ok();
        self.cells.iter().any(names_address) && !self.cells.iter().any(is_address)
    }
}

impl<'a> Sheet<'a> {
    fn new(name: &'a str, delimiter: u8, header: &Row, reader: &mut Reader<'_>) -> Option<Self> {
        let named = header.cells.iter().rposition(|it| !it.trim().is_empty());
        let mut sheet = Self {
            name,
            delimiter,
            columns: BTreeMap::new(),
            width: named? + 1,
        };
        let mut is_sound = true;
        let has = |field: &str| header.cells.iter().any(|it| column(it) == Some(field));
        let absent = HostKeys::FIELDS.iter().filter(|field| !has(field));
        let absent: Vec<String> = absent.map(|&field| field.into()).collect();
        for (index, heading) in header.cells.iter().enumerate() {
            let place = sheet.cell(header, index, "the heading");
            let problem = match (column(heading), nearest(heading.trim(), &absent)) {
                (Some(field), _) if sheet.columns.insert(field, index).is_none() => continue,
                (Some(field), _) => place.problem(&format!("repeats `{field}`"), "keep one"),
                (None, _) if heading.trim().is_empty() => continue,
                (None, Some(meant)) => {
                    let fix =
                        format!("did you mean `{meant}`? If not, rename or remove the column");
                    place.problem("is not one that butler knows", fix)
                }
                (None, None) => {
                    let fix = format!(
                        "that is fine for notes; butler also reads {}",
                        one_of(&absent)
                    );
                    reader.report.warn(place.problem("is ignored", fix));
                    continue;
                }
            };
            reader.report.error(problem);
            is_sound = false;
        }
        is_sound.then_some(sheet)
    }

    /// A row that starts with `#`, unless what comes first is free text that may too.
    fn is_comment(&self, row: &Row) -> bool {
        let starts = |(field, index): (&&str, &usize)| *index == 0 && *field != PASSWORD;
        let filled = row.cells.iter().filter(|cell| !cell.trim().is_empty());
        (self.columns.iter().any(starts) || filled.count() == 1)
            && (row.cells.first()).is_some_and(|first| first.trim_start().starts_with('#'))
    }

    fn row(&self, row: &Row) -> Place {
        Place {
            path: format!("{}, row {}", self.name, row.number),
            at: elsewhere(row.number, 0),
        }
    }

    fn cell(&self, row: &Row, index: usize, what: &str) -> Place {
        Place {
            path: format!("{}, column {} ({what})", self.row(row).path, index + 1),
            at: elsewhere(row.number, index + 1),
        }
    }

    /// What keeps the cells from lining up with the header, and the fix.
    fn misalignment(&self, row: &Row) -> Option<(&'static str, &'static str)> {
        let is_a_row =
            |line: &str| line.matches(char::from(self.delimiter)).count() + 1 >= self.width;
        let swallows = |cell: &String| cell.lines().skip(1).any(is_a_row);
        let is_cut_off = |field| {
            self.columns
                .get(field)
                .is_some_and(|at| *at >= row.cells.len())
        };
        if row.cells.iter().any(swallows) {
            Some((
                "has a quote that is never closed",
                "close it, or write it twice inside quotes",
            ))
        } else if (row.cells.iter().skip(self.width)).any(|cell| !cell.trim().is_empty()) {
            Some((
                "has more cells than the header",
                "put quotes around a value that holds the delimiter",
            ))
        } else if ESSENTIAL.into_iter().any(is_cut_off) {
            Some((
                "has fewer cells than the header",
                "give it every column, or start it with `#`",
            ))
        } else {
            None
        }
    }

    fn host(&self, row: &Row, reader: &mut Reader<'_>) -> Key<HostKeys> {
        let place = self.row(row);
        if let Some((what, fix)) = self.misalignment(row) {
            reader.report.error(place.problem(what, fix));
            return Key::absent(place, true);
        }
        let mut cells = Cells {
            sheet: self,
            row,
            reader,
        };
        let address = cells.read("ip_address", &host::ADDRESS);
        let fix = "give every machine an address, and start a row of remarks with `#`";
        let keys = HostKeys {
            hostname: cells.read("hostname", &host::HOSTNAME),
            ip_address: address.required(fix, &mut cells.reader.report),
            mac: cells.read("mac", &host::MAC),
            netmask: cells.read("netmask", &host::NETMASK),
            gateway: cells.read("gateway", &host::GATEWAY),
            nameservers: cells.read("nameservers", &host::NAMESERVERS),
            vlan_id: cells.read("vlan_id", &host::VLAN),
            maintenance_ip: cells.read("maintenance_ip", &host::ADDRESS),
            disk: cells.read("disk", &DISK),
            labels: cells.read("labels", &LabelsForm),
            bmc_ip: cells.read("bmc_ip", &host::BMC_IP),
            bmc_url: cells.read("bmc_url", &host::BMC_URL),
            bmc_username: cells.read("bmc_username", &host::USERNAME),
            bmc_password: cells.read(PASSWORD, &host::PASSWORD),
            bmc_fingerprint: cells.read("bmc_fingerprint", &host::FINGERPRINT),
        };
        Key::implied(keys, &place)
    }
}

/// Reads a row's cells in the forms that the same keys have in YAML.
struct Cells<'a, 'r> {
    sheet: &'a Sheet<'a>,
    row: &'a Row,
    reader: &'a mut Reader<'r>,
}

impl Cells<'_, '_> {
    fn read<F: Form>(&mut self, field: &str, form: &F) -> Key<F::Value> {
        let Some(&index) = self.sheet.columns.get(field) else {
            let mut place = self.sheet.row(self.row);
            place.path += &format!(", column {field}");
            return Key::absent(place, false);
        };
        let place = self.sheet.cell(self.row, index, field);
        let text = self.text(field, index);
        if text.trim().is_empty() {
            return Key::absent(place, false);
        }
        if text.contains(char::REPLACEMENT_CHARACTER) {
            let problem = place.problem("is not UTF-8", "save the sheet as CSV in UTF-8");
            self.reader.report.error(problem);
            return Key::absent(place, true);
        }
        let mut node = Node::plain(text, &place.at);
        if field == "nameservers" {
            let items = text.split(|c: char| "|,;".contains(c) || c.is_whitespace());
            node.value = Value::List(items.map(|it| Node::plain(it, &place.at)).collect());
        }
        Key::read(form, &node, place, self.reader)
    }

    /// A password keeps the space around it, unless the row's other cells are padded too.
    fn text(&self, field: &str, index: usize) -> &str {
        let cell = self.row.cells.get(index).map_or("", String::as_str);
        let padded = self.row.cells.iter().filter(|cell| cell.trim() != *cell);
        if field == PASSWORD && padded.count() < 2 {
            return cell;
        }
        // Quotes after padding, or a formula that keeps a spreadsheet from seeing a number.
        let trimmed = cell.trim();
        let quoted = trimmed.trim_start_matches('=').strip_prefix('"');
        (quoted.and_then(|rest| rest.strip_suffix('"'))).unwrap_or(trimmed)
    }
}
