//! The three formats in which CPython says which line an instruction has.

/// How many lines after the code's first one the instruction at `offset` bytes stands.
pub fn line_offset(minor: u8, table: &[u8], offset: u32) -> i64 {
    let pairs = table
        .as_chunks()
        .0
        .iter()
        .map(|[bytes, lines]| (u64::from(*bytes), *lines as i8));
    match minor {
        // Here a change of line comes after its bytes.
        9 => {
            let lengths = pairs.clone().map(|(bytes, _)| bytes).chain([0]);
            sum_until(
                lengths.zip([0].into_iter().chain(pairs.map(|it| it.1.into()))),
                offset,
            )
        }
        10 => sum_until(
            pairs.map(|(bytes, it)| (bytes, if it == i8::MIN { 0 } else { it.into() })),
            offset,
        ),
        _ => sum_until(
            table.chunk_by(|_, next| next & 0x80 == 0).map(location),
            offset,
        ),
    }
}

/// Each span has its length in bytes, and the change of line at its start.
fn sum_until(spans: impl Iterator<Item = (u64, i64)>, offset: u32) -> i64 {
    let mut start = 0;
    let reached = spans.take_while(|(bytes, _)| {
        start += bytes;
        start - bytes <= offset.into()
    });
    reached.map(|(_, lines)| lines).sum()
}

fn location(entry: &[u8]) -> (u64, i64) {
    let (form, instructions) = (entry[0] >> 3 & 15, (entry[0] & 7) + 1);
    let lines = match form {
        10..=12 => i64::from(form) - 10,
        13 | 14 => signed(&entry[1..]),
        _ => 0,
    };
    (2 * u64::from(instructions), lines)
}

/// Six bits a byte, the lowest first, and the sign in the lowest bit.
fn signed(bytes: &[u8]) -> i64 {
    let length = bytes
        .iter()
        .take(6)
        .position(|it| it & 0x40 == 0)
        .map_or(0, |last| last + 1);
    let number = bytes[..length]
        .iter()
        .rfold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    if number & 1 == 0 {
        number >> 1
    } else {
        -(number >> 1)
    }
}
