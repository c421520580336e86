//! Opens runs that hold what only a later Kymo would write, and runs with categories of their own.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use kymo_store::*;

const FILE_IO: Category = Category::Custom(&CustomCategory::regions("file_io"));
const CATALOG_CHUNK: u32 = 0;
const NAME_ENTRY: u8 = 0;
const JSON_ENTRY: u8 = 1;

/// Writes a run with one name, and returns its catalog's path.
fn write_run(run: &Path) -> PathBuf {
    let destination = Destination::at(run, false).unwrap();
    let mut part =
        PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX).unwrap();
    part.name(FILE_IO, "read");
    part.close(Anchor::default()).unwrap();
    let folder = fs::read_dir(run).unwrap().next().unwrap().unwrap().path();
    folder.join("catalog")
}

/// Appends a chunk with right checksums, as docs/run-format.md lays it out.
fn append_chunk(file: &Path, kind: u32, payload: &[u8]) {
    let words = [
        kind,
        0,
        payload.len() as u32,
        crc32fast::hash(payload),
        0,
        0,
        0,
        0,
    ];
    let mut bytes = words.map(u32::to_le_bytes).concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.extend(payload);
    let mut file = fs::OpenOptions::new().append(true).open(file).unwrap();
    file.write_all(&bytes).unwrap();
}

fn entry(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag, body.len() as u8], body].concat()
}

/// Opens a run whose catalog ends in this chunk, and in a name of a known category after it.
fn open_with(kind: u32, payload: &[u8]) -> Result<Run> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.kymo");
    let catalog = write_run(&path);
    append_chunk(&catalog, kind, payload);
    append_chunk(&catalog, CATALOG_CHUNK, &entry(NAME_ENTRY, b"\0after"));
    Run::open(&[path])
}

fn category_of(run: &Run, text: &str) -> Category {
    run.names
        .iter()
        .find(|name| &*name.text == text)
        .unwrap()
        .category
}

fn assert_read_on_with_a_gap(run: &Run) {
    assert_eq!(category_of(run, "after"), Category::Host);
    assert!(!run.is_damaged());
    let codes: Vec<_> = run.damage_gaps().into_iter().map(|gap| gap.code).collect();
    assert_eq!(codes, ["unknown_data"]);
}

#[test]
fn a_custom_category_is_read_back_without_a_gap() {
    let run = open_with(CATALOG_CHUNK, &[]).unwrap();
    assert_eq!(category_of(&run, "read"), FILE_IO);
    assert_eq!(run.categories().last(), Some(FILE_IO));
    assert!(run.damage_gaps().is_empty());
}

#[test]
fn an_unknown_chunk_is_skipped() {
    assert_read_on_with_a_gap(&open_with(99, b"anything").unwrap());
}

#[test]
fn an_unknown_entry_is_skipped() {
    assert_read_on_with_a_gap(&open_with(CATALOG_CHUNK, &entry(200, b"anything")).unwrap());
    let json = entry(JSON_ENTRY, br#"{"heap":{"bytes":1}}"#);
    assert_read_on_with_a_gap(&open_with(CATALOG_CHUNK, &json).unwrap());
}

#[test]
fn a_name_of_an_unknown_category_is_kept() {
    let run = open_with(CATALOG_CHUNK, &entry(NAME_ENTRY, b"\xc8later")).unwrap();
    assert_eq!(category_of(&run, "later"), Category::UNKNOWN);
    assert_read_on_with_a_gap(&run);
}

#[test]
fn a_known_entry_that_makes_no_sense_is_refused() {
    let json = entry(JSON_ENTRY, br#"{"device":7}"#);
    assert!(matches!(
        open_with(CATALOG_CHUNK, &json),
        Err(Error::Corrupt { .. })
    ));
}
