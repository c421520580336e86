//! Gathers rows by table and rank, and writes them as `TABLE/rank=N/part-K.parquet`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rustc_hash::FxHashMap;

/// The rows are written once they have this many cells, which take about 50 MB.
const MAX_CELLS: usize = 6_000_000;

/// A table's name, and the names of its columns, separated by spaces.
pub type Table = (&'static str, &'static str);

/// One value of a row.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Integer(u64),
    Real(f64),
    Text(&'a str),
}

/// The values of one column that have yet to be written.
enum Column {
    Integer(Vec<i64>),
    Real(Vec<f64>),
    /// Indices into the buffer's texts, as most of those repeat.
    Text(Vec<u32>),
}

/// The rows of all tables that have yet to be written.
pub struct RowBuffer {
    folder: PathBuf,
    /// The columns, by rank and table.
    unwritten: BTreeMap<(i64, Table), Vec<Column>>,
    texts: FxHashMap<String, u32>,
    cells: usize,
    /// How many batches of files have been written, which numbers the next.
    files: usize,
}

impl RowBuffer {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            unwritten: BTreeMap::new(),
            texts: FxHashMap::default(),
            cells: 0,
            files: 0,
        }
    }

    /// Adds a row. The rows of a table all have the same kinds of cells.
    pub fn add(&mut self, table: Table, rank: Option<u32>, row: &[Cell]) {
        let empty = |cell: &Cell| match cell {
            Cell::Integer(_) => Column::Integer(Vec::new()),
            Cell::Real(_) => Column::Real(Vec::new()),
            Cell::Text(_) => Column::Text(Vec::new()),
        };
        let columns = self
            .unwritten
            .entry((partition_number(rank), table))
            .or_insert_with(|| row.iter().map(empty).collect());
        for (column, cell) in columns.iter_mut().zip(row) {
            match (column, *cell) {
                (Column::Integer(all), Cell::Integer(integer)) => all.push(integer as i64),
                (Column::Real(all), Cell::Real(real)) => all.push(real),
                (Column::Text(all), Cell::Text(text)) => {
                    let next = self.texts.len() as u32;
                    all.push(
                        self.texts
                            .get(text)
                            .copied()
                            .unwrap_or_else(|| *self.texts.entry(text.into()).or_insert(next)),
                    );
                }
                _ => unreachable!("a column has one kind"),
            }
        }
        self.cells += row.len();
    }

    pub fn write_if_full(&mut self) -> io::Result<()> {
        if self.cells >= MAX_CELLS {
            self.write()
        } else {
            Ok(())
        }
    }

    pub fn write(&mut self) -> io::Result<()> {
        let mut texts = vec![ByteArray::new(); self.texts.len()];
        for (text, index) in self.texts.drain() {
            texts[index as usize] = text.into_bytes().into();
        }
        for ((rank, (table, names)), columns) in std::mem::take(&mut self.unwritten) {
            let folder = self.folder.join(format!("{table}/rank={rank}"));
            fs::create_dir_all(&folder)?;
            let file = File::create(folder.join(format!("part-{}.parquet", self.files)))?;
            write_file(file, names, &columns, &texts).map_err(io::Error::other)?;
        }
        self.cells = 0;
        self.files += 1;
        Ok(())
    }
}

fn write_file(
    file: File,
    names: &str,
    columns: &[Column],
    texts: &[ByteArray],
) -> parquet::errors::Result<()> {
    let field = |(name, column): (&str, &Column)| match column {
        Column::Integer(_) => format!("required int64 {name};"),
        Column::Real(_) => format!("required double {name};"),
        Column::Text(_) => format!("required binary {name} (STRING);"),
    };
    let schema = parse_message_type(&format!(
        "message kymo {{ {} }}",
        String::from_iter(names.split(' ').zip(columns).map(field))
    ))?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .build();
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?;
    let mut group = writer.next_row_group()?;
    for column in columns {
        let Some(mut out) = group.next_column()? else {
            break;
        };
        match column {
            Column::Integer(all) => {
                out.typed::<Int64Type>().write_batch(all, None, None)?;
            }
            Column::Real(all) => {
                out.typed::<DoubleType>().write_batch(all, None, None)?;
            }
            Column::Text(all) => {
                for indices in all.chunks(4096) {
                    let batch =
                        Vec::from_iter(indices.iter().map(|index| texts[*index as usize].clone()));
                    out.typed::<ByteArrayType>()
                        .write_batch(&batch, None, None)?;
                }
            }
        }
        out.close()?;
    }
    group.close()?;
    writer.close().map(drop)
}

/// The number in the name of a rank's partition. Processes without a rank are under -1.
pub fn partition_number(rank: Option<u32>) -> i64 {
    rank.map_or(-1, i64::from)
}
