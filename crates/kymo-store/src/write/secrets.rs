//! Keeps secrets out of a run. The environment is not stored, but commands and the strings of a
//! program repeat it, and a command may hold secrets of its own.
//!
//! Names from a binary or a source file are never masked. A password may be an ordinary word such
//! as `postgres`, and a function that has been renamed cannot be found again.

use std::ops::Range;
use std::sync::LazyLock;

use crate::file_name;

const MASK: &str = "***";
/// A shorter value of a variable would also match by chance.
const MIN_VALUE_BYTES: usize = 8;
/// Where only its length suggests that a word is a generated key, it must have this many bytes.
const MIN_KEY_BYTES: usize = 16;

/// A name that holds one of these is a secret's, whatever its value looks like.
const SECRET_WORDS: [&str; 4] = ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE"];
/// A name that ends in one of these is a secret's, unless its value is a path.
const SECRET_ENDINGS: &str = "TOKEN _KEY APIKEY ACCESSKEY PRIVATEKEY _AUTH _PWD _PASS _BEARER \
    CREDENTIAL CREDENTIALS COOKIE AUTHORIZATION";
/// The endings of names that only say where a secret is, switch something about one, or count the
/// tokens of a language model.
const HARMLESS_ENDINGS: &str = "_FILE _PATH _DIR _STDIN _NO_PASSWORD _SORT_KEY _EOS_TOKEN \
    _BOS_TOKEN _PAD_TOKEN _UNK_TOKEN _STOP_TOKEN _PER_TOKEN";
/// In a dump of the environment, a name that only holds one of these is enough.
const SUSPECT: [&str; 7] = [
    "TOKEN",
    "PASSW",
    "KEY",
    "CREDENTIAL",
    "AUTH",
    "COOKIE",
    "SECRET",
];
/// Flags that take `user:password`, as curl's do.
const LOGIN_FLAGS: [&str; 4] = ["--proxy-user", "--user", "-u", "-U"];
/// Short flags that take a password, each with the word of the command after which it does.
const PASSWORD_FLAGS: [(&str, &str); 7] = [
    ("sshpass", "-p"),
    ("login", "-p"),
    ("mysql", "-p"),
    ("mysqldump", "-p"),
    ("mariadb", "-p"),
    ("mongosh", "-p"),
    ("redis-cli", "-a"),
];

/// The secrets in this process's environment. The longest are first, as one may hold another.
static VALUES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut values = Vec::new();
    for (name, value) in std::env::vars_os() {
        let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else {
            continue;
        };
        if is_secret(name, value) {
            values.push(value.to_owned());
        } else {
            values.extend(
                url_passwords(value)
                    .into_iter()
                    .map(|place| value[place].to_owned()),
            );
        }
    }
    values.retain(|value| value.len() >= MIN_VALUE_BYTES);
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values
});

/// Whether a variable, flag, header or key holds a secret: `HF_TOKEN` and `--api-key` do, and
/// `--max-tokens` and `--password-file` do not.
fn is_secret(name: &str, value: &str) -> bool {
    let name = format!(
        "_{}",
        name.trim_start_matches('-')
            .to_ascii_uppercase()
            .replace('-', "_")
    );
    let ends_in = |endings: &str| endings.split(' ').any(|ending| name.ends_with(ending));
    if value.is_empty() || ends_in(HARMLESS_ENDINGS) {
        return false;
    }
    if SECRET_WORDS.iter().any(|word| name.contains(word)) {
        return true;
    }
    // A bare `key` is more often that of a table than that of a lock.
    let is_plain_key = name == "_KEY" && value.len() < MIN_KEY_BYTES;
    ends_in(SECRET_ENDINGS) && !is_plain_key && !value.starts_with('/')
}

/// Where the password of each `scheme://user:password@host` is, or the token of
/// `https://token@host`.
fn url_passwords(text: &str) -> Vec<Range<usize>> {
    let mut places = Vec::new();
    for (at, separator) in text.match_indices("://") {
        let start = at + separator.len();
        let authority = text[start..].split(['/', ' ']).next().unwrap_or_default();
        let Some((account, _)) = authority.rsplit_once('@') else {
            continue;
        };
        let end = start + account.len();
        match account.find(':') {
            Some(colon) => places.push(start + colon + 1..end),
            None if account.len() >= MIN_KEY_BYTES => places.push(start..end),
            None => {}
        }
    }
    places
}

/// The length of the quoted string that `text` starts with, and that of one of its quotes.
/// JSON inside a shell's double quotes has `\"` for a quote.
fn quoted_length(text: &str) -> Option<(usize, usize)> {
    let quote = ["\"", "'", "\\\""]
        .into_iter()
        .find(|quote| text.starts_with(quote))?;
    let mut end = quote.len();
    while end < text.len() {
        let rest = &text.as_bytes()[end..];
        if rest.starts_with(quote.as_bytes()) {
            return Some((end + quote.len(), quote.len()));
        }
        end += if rest[0] == b'\\' { 2 } else { 1 };
    }
    Some((text.len(), 0))
}

/// The length of the shell's word that `text` starts with, with its quotes.
fn word_length(text: &str) -> usize {
    let mut end = 0;
    while let Some(next) = text[end..]
        .chars()
        .next()
        .filter(|next| !next.is_whitespace())
    {
        end += quoted_length(&text[end..]).map_or(next.len_utf8(), |(length, _)| length);
    }
    end
}

/// Where the values of secrets are, in `NAME=value`, in JSON's `"name": "value"` and in a header's
/// `Name: value`.
fn named_values(text: &str) -> Vec<Range<usize>> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    let mut places = Vec::<Range<usize>>::new();
    for (sign_at, sign) in text.match_indices(['=', ':']) {
        if places.last().is_some_and(|place| sign_at < place.end) {
            continue;
        }
        let key = text[..sign_at].trim_end_matches(' ');
        let unquoted = key.trim_end_matches(['"', '\'', '\\']);
        let name = &unquoted[unquoted.trim_end_matches(is_in_name).len()..];
        let after = &text[sign_at + 1..];
        let is_assignment = sign == "=" && key.len() == sign_at;
        let value = if is_assignment {
            after
        } else {
            after.trim_start()
        };
        // `$` starts the name of a variable, `::` joins names, and `://` ends a URL's scheme.
        let is_no_value = value.starts_with(['$', ':', '{']) || value.starts_with("//");
        if is_no_value || !is_secret(name, value.split(' ').next().unwrap_or_default()) {
            continue;
        }
        let start = text.len() - value.len();
        let (length, quote) = match quoted_length(value) {
            Some((length, _)) if is_assignment => (length, 0),
            Some(quoted) => quoted,
            None if sign == "=" => (value.find(char::is_whitespace).unwrap_or(value.len()), 0),
            None if value.starts_with('[') => (value.find(']').map_or(value.len(), |at| at + 1), 0),
            None if unquoted.len() < key.len() => {
                (value.find([',', '}']).unwrap_or(value.len()), 0)
            }
            // A header's value has spaces, and lasts to the end of its argument.
            None => (value.find(['"', '\'', '\n']).unwrap_or(value.len()), 0),
        };
        places.push(start + quote..start + length - quote);
    }
    places
}

/// Where the secret starts in `word`, which follows `previous` in a command. `password_flag` is
/// the short flag that takes a password there.
fn secret_in_word(previous: &str, word: &str, password_flag: Option<&str>) -> Option<usize> {
    let bare = word.trim_start_matches(['"', '\'']);
    if bare.starts_with('$') {
        return None;
    }
    let is_flag = word.starts_with("--") || (word.starts_with('-') && word.len() == 2);
    let is_named =
        previous.starts_with('-') && !previous.contains('=') && is_secret(previous, bare);
    let is_bearer = previous
        .trim_start_matches(['"', '\''])
        .eq_ignore_ascii_case("bearer");
    if !is_flag && (is_named || is_bearer || password_flag == Some(previous)) {
        return Some(0);
    }
    if let Some(flag) = password_flag.filter(|flag| word.starts_with(flag)) {
        return Some(flag.len());
    }
    let login = if LOGIN_FLAGS.contains(&previous) {
        word
    } else {
        ["--user=", "--proxy-user=", "-u"]
            .iter()
            .find_map(|flag| word.strip_prefix(flag))?
    };
    let (user, password) = login.split_once(':')?;
    // Container engines take a user's and a group's numbers in the same way.
    let is_ids = user.parse::<u32>().is_ok() && password.parse::<u32>().is_ok();
    (!is_ids && !password.starts_with("//")).then_some(word.len() - password.len())
}

/// For each word of a command, where the secret starts that a flag gives it.
fn flag_secrets(words: &[&str]) -> Vec<Option<usize>> {
    let (mut starts, mut previous, mut password_flag) = (Vec::new(), "", None);
    for word in words {
        let start = secret_in_word(previous, word, password_flag).filter(|at| *at < word.len());
        // What follows the password may be another command, with its own meaning of the flag.
        if start.is_some() {
            password_flag = None;
        }
        let known = PASSWORD_FLAGS
            .iter()
            .find(|(program, _)| *program == file_name(word));
        password_flag = known.map(|(_, flag)| *flag).or(password_flag);
        starts.push(start);
        previous = word;
    }
    starts
}

/// Where the secrets of flags are, if `text` is a shell's script.
fn flag_values(text: &str, depth: usize) -> Vec<Range<usize>> {
    const MAX_QUOTING: usize = 3;
    let (mut words, mut offsets, mut rest) = (Vec::new(), Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let (word, after) = rest.split_at(word_length(rest));
        words.push(word);
        offsets.push(text.len() - rest.len());
        rest = after.trim_start();
    }
    let mut places = Vec::new();
    for ((word, offset), start) in words.iter().zip(offsets).zip(flag_secrets(&words)) {
        if let Some(start) = start {
            places.push(offset + start..offset + word.len());
        } else if let Some(opening) = word.find(['"', '\'']).filter(|_| depth < MAX_QUOTING) {
            // Quotes may hold a further command, as in `ssh host 'app --token X'`.
            let inside = word[opening + 1..].trim_end_matches(&word[opening..=opening]);
            let shift = offset + opening + 1;
            for place in flag_values(inside, depth + 1) {
                places.push(place.start + shift..place.end + shift);
            }
        }
    }
    places
}

/// `text` with a mask at each of `places`, which may overlap.
fn cover(text: &str, mut places: Vec<Range<usize>>) -> String {
    places.retain(|place| !place.is_empty());
    places.sort_by_key(|place| place.start);
    let (mut masked, mut done) = (String::new(), 0);
    for (index, place) in places.into_iter().enumerate() {
        if index == 0 || place.start > done {
            masked += &text[done..place.start];
            masked += MASK;
        }
        done = done.max(place.end);
    }
    masked + &text[done..]
}

/// The values of this process's secret variables that `text` holds.
pub fn values_in(text: &str) -> impl Iterator<Item = &'static str> {
    VALUES
        .iter()
        .map(String::as_str)
        .filter(move |value| text.contains(value))
}

/// `text` without the values of this process's secret variables, other than `spared`.
pub fn mask_values(text: &str, spared: &[&str]) -> String {
    let secrets = values_in(text).filter(|value| !spared.contains(value));
    secrets.fold(text.into(), |text: String, value| text.replace(value, MASK))
}

/// A name that the program gives to a region. `token=5` is a usual name, so only what is surely
/// secret is masked.
pub fn mask_label(label: &str) -> String {
    mask_values(&cover(label, url_passwords(label)), &[])
}

fn mask_patterns(text: &str) -> String {
    cover(
        text,
        [
            url_passwords(text),
            named_values(text),
            flag_values(text, 0),
        ]
        .concat(),
    )
}

/// One argument without any secret that can be told. It may be a shell's script, JSON or a header.
pub fn mask_argument(argument: &str) -> String {
    mask_patterns(&mask_values(argument, &[]))
}

/// A command without its secrets, including those that are the word after a flag.
pub fn mask_command(arguments: &[impl AsRef<str>]) -> Vec<String> {
    let words = Vec::from_iter(arguments.iter().map(AsRef::as_ref));
    let mut masked = Vec::new();
    for (index, (word, start)) in words.iter().zip(flag_secrets(&words)).enumerate() {
        // Outside a script, the value of `NAME=value` lasts to the end of the argument.
        let follows_script_flag = index > 0 && words[index - 1].starts_with('-');
        let is_script = follows_script_flag && words[index - 1].ends_with('c');
        let assignment = word.split_once('=').filter(|(name, value)| {
            !is_script
                && !name.contains([' ', ':'])
                && !value.starts_with('$')
                && is_secret(name, value)
        });
        masked.push(match start.or(assignment.map(|(name, _)| name.len() + 1)) {
            Some(start) => mask_argument(&word[..start]) + MASK,
            // The first word names a binary, unless the program has written a title over it.
            None if index == 0 && !word.contains(' ') => mask_patterns(word),
            None => mask_argument(word),
        });
    }
    masked
}

/// A variable's value for a dump of the environment. Little is lost there, so any doubt masks it
/// all.
pub fn mask_variable(name: &str, value: &str) -> String {
    let is_suspect = SUSPECT
        .iter()
        .any(|word| name.to_uppercase().contains(word));
    let has_login = value.contains("://") && value.contains('@');
    if is_secret(name, value) || is_suspect || has_login {
        MASK.into()
    } else {
        mask_argument(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_login_of_a_script_is_masked() {
        let script = |[a, b]: [&str; 2]| format!("get x://a/ x://u:{a}@b,y://v:{b}@c/d x://e:80");
        assert_eq!(mask_argument(&script(["one", "t@o"])), script(["***"; 2]));
    }

    /// `|` parts the arguments, and `***` stands where the secret is.
    const COMMANDS: [&str; 22] = [
        "app|--token|***|--next|kept",
        "app|--db-password|***",
        "app|-api_key|***",
        "app|--password=***",
        "env|PGPASSWORD=***|app",
        "curl|-u|me:***|https://host/",
        "curl|-ume:***",
        "curl|--user=me:***",
        "curl|-H|Authorization: ***|-H|Accept: */*",
        "curl|-H|X-Api-Key:***",
        "curl|--oauth2-bearer|***",
        "app|--header|Bearer ***",
        r#"app|{"user": "me", "password": "***", "n": {"accessToken":"***"}}"#,
        "app|--config={'api_key' : '***', 'steps': 3}",
        r#"sh|-c|app -d "{\"secret\":\"***\"}" --steps 3"#,
        "sh|-c|app --token *** && curl -u me:*** -H 'Cookie: ***' host",
        "sh|-c|ssh host 'app --password ***' kept",
        "git|clone|https://***@host/repo",
        "mysql|-uroot|-p***|shop",
        "sshpass|-p|***|ssh|-p|22|host",
        "docker|login|-p|***",
        "redis-cli|-a|***",
    ];

    #[test]
    fn a_secret_is_masked_in_each_form_that_commands_have() {
        for command in COMMANDS {
            let given = command.replace(MASK, "sécret0123456789xyz");
            assert_eq!(
                mask_command(&Vec::from_iter(given.split('|'))).join("|"),
                command
            );
        }
    }

    #[test]
    fn a_secret_with_spaces_or_quotes_is_masked_whole() {
        for (given, masked) in [
            ("app|--password|two words", "app|--password|***"),
            ("app|--password=two words", "app|--password=***"),
            (
                "app|--secret-key|/starts+like/a/path",
                "app|--secret-key|***",
            ),
            ("sh|-c|app --token 'two words' x", "sh|-c|app --token *** x"),
            (
                r#"app|{"token": "a\"b", "n": 1}"#,
                r#"app|{"token": "***", "n": 1}"#,
            ),
            (
                r#"app|{"password": 1234, "n": 1}"#,
                r#"app|{"password": ***, "n": 1}"#,
            ),
        ] {
            assert_eq!(
                mask_command(&Vec::from_iter(given.split('|'))).join("|"),
                masked
            );
        }
    }

    #[test]
    fn ordinary_arguments_stay() {
        for command in [
            "train|--max-tokens|512|--tokenizer|bert|--eos-token|</s>|--key|name",
            "app|--password-file|secrets.txt|--ssh-key|/home/me/id|--token|--verbose",
            "docker|run|-u|1000:1000|-p|80:80|image",
            "python|-u|train.py|{\"max_tokens\": 5}|--filter|Token::next",
            "sh|-c|app --token $TOKEN; mkdir -p out",
        ] {
            assert_eq!(
                mask_command(&Vec::from_iter(command.split('|'))).join("|"),
                command
            );
        }
    }

    #[test]
    fn a_command_that_is_cut_anywhere_is_masked_without_a_panic() {
        for command in COMMANDS {
            let given = command.replace(MASK, "é\\é'\"é");
            for (at, _) in given.char_indices() {
                mask_command(&Vec::from_iter(given[..at].split('|')));
                mask_command(&Vec::from_iter(given[at..].split('|')));
            }
        }
    }
}
