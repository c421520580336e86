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

/// About 50 MB.
const MAX_CELLS: usize = 6_000_000;

/// Its name, and those of its columns.
pub type Table = (&'static str, &'static str);

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Whole(u64),
    Real(f64),
    Text(&'a str),
}

enum Column {
    Whole(Vec<i64>),
    Real(Vec<f64>),
    /// Indices into the texts.
    Text(Vec<u32>),
}

pub struct Store {
    folder: PathBuf,
    unwritten: BTreeMap<(i64, Table), Vec<Column>>,
    texts: FxHashMap<String, u32>,
    cells: usize,
    files: usize,
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            unwritten: BTreeMap::new(),
            texts: FxHashMap::default(),
            cells: 0,
            files: 0,
        }
    }

    /// The rows of a table all have the same kinds of cells.
    pub fn add(&mut self, table: Table, rank: Option<u32>, row: &[Cell]) {
        let empty = |cell: &Cell| match cell {
            Cell::Whole(_) => Column::Whole(Vec::new()),
            Cell::Real(_) => Column::Real(Vec::new()),
            Cell::Text(_) => Column::Text(Vec::new()),
        };
        let columns = self
            .unwritten
            .entry((rank.map_or(-1, i64::from), table))
            .or_insert_with(|| row.iter().map(empty).collect());
        for (column, cell) in columns.iter_mut().zip(row) {
            match (column, *cell) {
                (Column::Whole(all), Cell::Whole(it)) => all.push(it as i64),
                (Column::Real(all), Cell::Real(it)) => all.push(it),
                (Column::Text(all), Cell::Text(it)) => {
                    let next = self.texts.len() as u32;
                    all.push(
                        self.texts
                            .get(it)
                            .copied()
                            .unwrap_or_else(|| *self.texts.entry(it.into()).or_insert(next)),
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
        self.texts
            .drain()
            .for_each(|(text, index)| texts[index as usize] = text.into_bytes().into());
        for ((rank, (table, names)), columns) in std::mem::take(&mut self.unwritten) {
            let folder = self.folder.join(format!("{table}/rank={rank}"));
            fs::create_dir_all(&folder)?;
            let file = File::create(folder.join(format!("part-{}.parquet", self.files)))?;
            write_file(file, names, &columns, &texts).map_err(io::Error::other)?;
        }
        (self.cells, self.files) = (0, self.files + 1);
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
        Column::Whole(_) => format!("required int64 {name};"),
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
            Column::Whole(all) => out.typed::<Int64Type>().write_batch(all, None, None)?,
            Column::Real(all) => out.typed::<DoubleType>().write_batch(all, None, None)?,
            Column::Text(all) => all.chunks(4096).try_fold(0, |_, some| {
                out.typed::<ByteArrayType>().write_batch(
                    &Vec::from_iter(some.iter().map(|it| texts[*it as usize].clone())),
                    None,
                    None,
                )
            })?,
        };
        out.close()?;
    }
    group.close()?;
    writer.close().map(drop)
}
