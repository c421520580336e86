//! Texts without an allocator: kept, borrowed from C, and hashed.

use core::ffi::{CStr, c_char, c_int};

/// Bytes in fixed storage, always followed by a zero.
/// The length comes first, so that a short text touches one page.
#[repr(C)]
pub struct Text<const N: usize> {
    length: usize,
    bytes: [u8; N],
}

/// The error of adding more to a [`Text`] than it has room for.
#[derive(Debug, PartialEq)]
pub struct TooLong;

impl<const N: usize> Text<N> {
    pub const EMPTY: Self = Self {
        bytes: [0; N],
        length: 0,
    };

    /// The text that `parts` make, if it fits.
    pub fn joined(parts: &[&[u8]]) -> Option<Self> {
        let mut text = Self::EMPTY;
        for part in parts {
            text.try_push(part).ok()?;
        }
        Some(text)
    }

    /// Appends `more` if all of it fits, and otherwise leaves the text as it is.
    pub fn try_push(&mut self, more: &[u8]) -> Result<(), TooLong> {
        let end = self.length + more.len();
        // The last byte stays zero, to end the text for C.
        let room = self.bytes.get_mut(self.length..end).filter(|_| end < N);
        room.ok_or(TooLong)?.copy_from_slice(more);
        self.length = end;
        Ok(())
    }

    /// Appends `more`, where it is known to fit or may be left out.
    pub fn push(&mut self, more: &[u8]) {
        let _ = self.try_push(more);
    }

    /// Appends a number in decimal, if all of it fits.
    pub fn try_push_number(&mut self, number: u32) -> Result<(), TooLong> {
        if number >= 10 {
            self.try_push_number(number / 10)?;
        }
        self.try_push(&[b'0' + (number % 10) as u8])
    }

    /// Appends as much of `more` as fits.
    pub fn push_some(&mut self, more: &[u8]) {
        self.push(more.get(..N - 1 - self.length).unwrap_or(more));
    }

    /// Appends a name that is made of `pieces`. One that does not fit is cut and marked.
    pub fn push_name(&mut self, pieces: &[&[u8]]) {
        let length = pieces
            .iter()
            .fold(self.length, |sum, piece| sum.saturating_add(piece.len()));
        for piece in pieces {
            self.push_some(piece);
        }
        if length >= N {
            self.mark_cut(pieces.iter().fold(0, |seed, piece| hash(seed, piece)));
        }
    }

    /// Ends a text that was too long in a mark with `digest`, a hash of all of it. Long names, such
    /// as those of C++ templates, often differ only near their ends, and must not become one.
    #[cold]
    pub fn mark_cut(&mut self, digest: u64) {
        const MARK_BYTES: usize = " [cut 0123456789abcdef]".len();
        self.length = self.length.min(N.saturating_sub(MARK_BYTES + 1));
        // The cut must not fall inside a character of UTF-8.
        while self.length > 0
            && self
                .bytes
                .get(self.length)
                .is_some_and(|byte| byte >> 6 == 0b10)
        {
            self.length -= 1;
        }
        self.push(b" [cut ");
        for place in (0..16).rev() {
            let digit = (digest >> (4 * place) & 15) as u8;
            self.push(&[if digit < 10 {
                b'0' + digit
            } else {
                b'a' + digit - 10
            }]);
        }
        self.push(b"]");
        for byte in self.bytes.iter_mut().skip(self.length) {
            *byte = 0;
        }
    }

    /// Lets `read` fill at most `limit` bytes at the end.
    pub fn append_with(
        &mut self,
        limit: usize,
        read: impl FnOnce(&mut [u8]) -> Result<usize, c_int>,
    ) {
        if let Some(room) = self
            .bytes
            .get_mut(self.length..(self.length + limit).min(N - 1))
        {
            self.length += read(room).unwrap_or(0);
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    /// Appends at most `limit` bytes of `more` and a zero byte. Returns whether those have fitted.
    pub fn push_field(&mut self, more: &[u8], limit: usize) -> bool {
        self.try_push(more.get(..limit).unwrap_or(more)).is_ok() && self.try_push(&[0]).is_ok()
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.bytes.as_ptr().cast()
    }
}

#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
pub fn hash(seed: u64, text: &[u8]) -> u64 {
    let (words, rest) = text.as_chunks();
    let last = rest
        .iter()
        .fold(rest.len() as u64, |word, byte| word << 8 | u64::from(*byte));
    mix(
        words
            .iter()
            .fold(seed, |hash, word| mix(hash, u64::from_le_bytes(*word))),
        last,
    )
}

/// # Safety
/// `text` is null, or a C string that outlives `'a`.
pub unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        text.as_ref()
            .map_or(&[], |first| CStr::from_ptr(first).to_bytes())
    }
}

/// # Safety
/// `first` is null, or has that many.
pub unsafe fn list<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if first.is_null() {
        &[]
    } else {
        // SAFETY: the caller's promise.
        unsafe { core::slice::from_raw_parts(first, count) }
    }
}

/// The texts before and after the last `separator`. The searches of `str` can panic.
pub fn split_at_last<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    (0..text.len()).rev().find_map(|position| {
        let (before, rest) = text.split_at_checked(position)?;
        Some((before, rest.strip_prefix(separator)?))
    })
}

/// The value of a text of hexadecimal digits, as `/proc` has addresses and masks.
pub fn parse_hexadecimal(digits: &[u8]) -> Option<usize> {
    let mut number = 0;
    for byte in digits {
        number = number << 4 | char::from(*byte).to_digit(16)? as usize;
    }
    Some(number)
}

/// The value of a text of decimal digits.
pub fn parse_number(digits: &[u8]) -> Option<usize> {
    let mut number: usize = 0;
    for byte in digits {
        let digit = char::from(*byte).to_digit(10)?;
        number = number.checked_mul(10)?.checked_add(digit as usize)?;
    }
    (!digits.is_empty()).then_some(number)
}

/// The strings of an environment, or of a list of arguments.
///
/// # Safety
/// `environment` is null or a null-terminated array of C strings that outlive `'a`.
pub unsafe fn entries<'a>(mut environment: *const *const c_char) -> impl Iterator<Item = &'a [u8]> {
    core::iter::from_fn(move || {
        // SAFETY: the caller's promise; the walk stops at the terminator.
        unsafe {
            let entry = *environment.as_ref().filter(|entry| !entry.is_null())?;
            environment = environment.add(1);
            Some(CStr::from_ptr(entry).to_bytes())
        }
    })
}

/// The value in `entry`, if it sets the variable `name`.
pub fn value_of<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}
