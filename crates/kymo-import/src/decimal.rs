//! Reads decimal numbers without passing through a float, as timestamps have more digits than a
//! float holds.

/// The number in `text` times ten to the power `shift`, rounded. The text may have a fraction and
/// an exponent, and no sign.
pub fn scaled(text: &str, shift: i32) -> Option<u64> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    // How many of the digits stand before the decimal point. The bound keeps a zero with a huge
    // exponent from taking long.
    let point =
        (whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + i64::from(shift)).min(400);
    let all = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !all.clone().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let mut values = all
        .map(|byte| u64::from(byte - b'0'))
        .chain(std::iter::repeat(0));
    let kept = values
        .by_ref()
        .take(point.max(0) as usize)
        .try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add(digit))?;
    let rounds_up = point >= 0 && values.next()? >= 5;
    kept.checked_add(rounds_up.into())
}

#[cfg(test)]
mod tests {
    use super::scaled;

    #[test]
    fn every_digit_is_kept() {
        assert_eq!(
            scaled("1734567890123456.789", 3),
            Some(1_734_567_890_123_456_789)
        );
        assert_eq!(scaled("18446744073709551615", 0), Some(u64::MAX));
        assert_eq!(scaled("3.42331487558371E+14", 0), Some(342_331_487_558_371));
        assert_eq!(
            ["0.0005", "4e-4", "5e-9", ".5"].map(|text| scaled(text, 3)),
            [1, 0, 0, 500].map(Some)
        );
        assert_eq!(
            ["", ".", "-1", "1e", "1x", "1e30", "1.2.3"].map(|text| scaled(text, 0)),
            [None; 7]
        );
    }
}
