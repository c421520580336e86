//! Decodes the tables in which CPython says which source line each bytecode instruction has.
//!
//! The format changed in 3.10 and again in 3.11. In all three, the table divides the bytecode into
//! runs, and gives the change of line from each run to the next.

/// A run of bytecode that is all on one line.
struct Run {
    bytes: u64,
    /// The run's line, less that of the run before it.
    line_change: i64,
}

/// How many lines after the code's first line the instruction at `offset` bytes stands.
pub fn line_offset(minor_version: u8, table: &[u8], offset: u32) -> i64 {
    let pairs = table.as_chunks().0.iter();
    match minor_version {
        // A pair has the distance to the next change of line, and then that change.
        9 => {
            let lengths = pairs.clone().map(|[bytes, _]| u64::from(*bytes)).chain([0]);
            let changes = [0]
                .into_iter()
                .chain(pairs.map(|[_, change]| i64::from(*change as i8)));
            let runs = lengths
                .zip(changes)
                .map(|(bytes, line_change)| Run { bytes, line_change });
            sum_changes(runs, offset)
        }
        // A pair has a run's length and its change of line, where -128 means "no line".
        10 => {
            let runs = pairs.map(|&[bytes, change]| Run {
                bytes: bytes.into(),
                line_change: if change as i8 == i8::MIN {
                    0
                } else {
                    (change as i8).into()
                },
            });
            sum_changes(runs, offset)
        }
        // Entries differ in length. Only the first byte of each has its top bit set.
        _ => sum_changes(
            table
                .chunk_by(|_, next| next & 0x80 == 0)
                .map(location_entry),
            offset,
        ),
    }
}

/// Adds up the changes of line of all runs that start at or before `offset`.
fn sum_changes(runs: impl Iterator<Item = Run>, offset: u32) -> i64 {
    let (mut start, mut sum) = (0, 0);
    for run in runs {
        if start > u64::from(offset) {
            break;
        }
        sum += run.line_change;
        start += run.bytes;
    }
    sum
}

/// Decodes an entry of 3.11 or later. Its first byte is `1FFFFNNN`: the form, and the number of
/// two-byte instructions less one.
fn location_entry(entry: &[u8]) -> Run {
    let form = entry[0] >> 3 & 15;
    let instructions = (entry[0] & 7) + 1;
    let line_change = match form {
        // The one-line forms hold a change of 0 to 2 in the form itself.
        10..=12 => i64::from(form) - 10,
        13 | 14 => signed_varint(&entry[1..]),
        _ => 0,
    };
    Run {
        bytes: 2 * u64::from(instructions),
        line_change,
    }
}

/// Decodes a number with six bits in each byte, the lowest first. Bit 6 of a byte says that another
/// follows, and the lowest bit of the result is the sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut number = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        number |= i64::from(byte & 0x3f) << (6 * index);
        if byte & 0x40 == 0 {
            return if number & 1 == 0 {
                number >> 1
            } else {
                -(number >> 1)
            };
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn lines(minor_version: u8, table: &[u8]) -> [i64; 5] {
        [0, 2, 4, 6, 8].map(|offset| line_offset(minor_version, table, offset))
    }

    #[test]
    fn python_3_9_changes_line_after_each_distance() {
        assert_eq!(lines(9, &[0, 1, 4, 2, 4, 0xff]), [1, 1, 3, 3, 2]);
    }

    #[test]
    fn python_3_10_changes_line_before_each_run_and_skips_runs_without_one() {
        assert_eq!(lines(10, &[4, 1, 2, 0x80, 4, 2]), [1, 1, 1, 3, 3]);
    }

    #[test]
    fn python_3_11_has_short_forms_and_signed_numbers() {
        let next_line_twice = [0x80 | 11 << 3 | 1, 4, 9];
        let down_100 = [0x80 | 13 << 3, 0x40 | 8, 3];
        let up_3 = [0x80 | 13 << 3, 7];
        let same_line = [0x80, 0x12];
        let table = [&next_line_twice[..], &down_100, &up_3, &same_line].concat();
        assert_eq!(lines(11, &table), [1, 1, 101, 98, 98]);
    }

    proptest! {
        #[test]
        fn a_torn_table_gives_a_bounded_answer(version in 9..12u8, table in vec(any::<u8>(), 0..40), offset: u32) {
            prop_assert!(line_offset(version, &table, offset).abs() < 1 << 40);
        }
    }
}
