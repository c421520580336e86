//! Keeps what looks like a secret out of a run. The environment is not stored, but commands repeat it.

use std::sync::LazyLock;

const MASK: &str = "***";
/// A shorter value would also match by chance.
const MIN_BYTES: usize = 8;
/// In a dump of the environment, a name that only holds one of these is enough.
const SUSPECT: [&str; 6] = ["TOKEN", "PASSW", "KEY", "CREDENTIAL", "AUTH", "COOKIE"];

/// The longest are first, as one may hold another.
static VALUES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let secrets = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let value = value.into_string().ok()?;
        Some(match is_secret(name.to_str()?) && !value.starts_with('/') {
            true => vec![value],
            false => passwords(&value).into_iter().map(|it| value[it].to_owned()).collect(),
        })
    };
    let all = std::env::vars_os().filter_map(secrets).flatten();
    let mut values = Vec::from_iter(all.filter(|it| it.len() >= MIN_BYTES));
    values.sort_by_key(|it| std::cmp::Reverse(it.len()));
    values
});

/// `HF_TOKEN` and `--api-key` are, and `--max-tokens` and `TOKEN_LIMIT` are not.
fn is_secret(name: &str) -> bool {
    let name = name.trim_start_matches('-').to_ascii_uppercase().replace('-', "_");
    ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE"].iter().any(|it| name.contains(it))
        || ["TOKEN", "_KEY", "APIKEY", "_AUTH", "_PWD", "CREDENTIAL", "CREDENTIALS", "COOKIE"]
            .iter()
            .any(|it| name.ends_with(it))
}

/// Where that of each `scheme://user:password@host` is, the last first.
fn passwords(text: &str) -> Vec<std::ops::Range<usize>> {
    let password = |(at, sign): (usize, &str)| {
        let start = at + sign.len();
        let (account, _) = text[start..].split(['/', ' ']).next()?.rsplit_once('@')?;
        Some(start + account.find(':')? + 1..start + account.len())
    };
    text.rmatch_indices("://").filter_map(password).collect()
}

/// Without the values of this process's own secret variables.
pub fn mask_values(text: &str) -> String {
    VALUES.iter().fold(text.into(), |text: String, it| text.replace(it, MASK))
}

/// Also without the value of any `NAME=value` that is named like a secret. It may be a shell's script.
pub fn mask_argument(argument: &str) -> String {
    let mut text = mask_values(argument);
    passwords(&text).into_iter().for_each(|it| text.replace_range(it, MASK));
    let mut next = 0;
    while let Some(sign) = text[next..].find('=').map(|it| next + it) {
        next = sign + 1;
        let is_in_name = |it: char| it.is_ascii_alphanumeric() || "_-".contains(it);
        let (name, value) = (text[..sign].trim_end_matches(is_in_name).len(), &text[next..]);
        let length = match value.chars().next().filter(|_| is_secret(&text[name..sign])) {
            None | Some('/' | '$') => continue,
            Some(quote @ ('"' | '\'')) => value[1..].find(quote).map(|it| it + 2),
            _ => value.find(char::is_whitespace),
        };
        text.replace_range(next..next + length.unwrap_or(value.len()), MASK);
    }
    text
}

/// A variable's value for a dump of the environment. Little is lost there, so any doubt masks it all.
pub fn mask_variable(name: &str, value: &str) -> String {
    let is_suspect = SUSPECT.iter().any(|it| name.to_uppercase().contains(it));
    let has_login = value.contains("://") && value.contains('@');
    if is_secret(name) || is_suspect || has_login { MASK.into() } else { mask_argument(value) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_login_of_a_script_is_masked() {
        let script = |[a, b]: [&str; 2]| format!("get x://a/ x://u:{a}@b,y://v:{b}@c/d x://e:80");
        assert_eq!(super::mask_argument(&script(["one", "t@o"])), script(["***"; 2]));
    }
}
