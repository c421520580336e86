//! Turns what files show into readings, and leaves out those that say nothing new.

use std::sync::Arc;

use kymo_store::Counter;
use rustc_hash::FxHashMap;

use crate::news::News;
use crate::news::Subject;
use crate::sources::counters::Past;
use kymo_linux::clock;

/// A steady level is repeated this often, so that any window of the run has it.
const REPEAT_NS: u64 = 1_000_000_000;

struct Account {
    counter: Arc<Counter>,
    value: f64,
    told_at: Option<u64>,
}

/// A counter's name, unit and category.
pub type Label<'a> = [&'a str; 3];

pub struct Ledger {
    subject: Subject,
    past: Past,
    accounts: FxHashMap<String, Account>,
}

impl Ledger {
    pub fn new(subject: Subject, past: Past) -> Self {
        Self {
            subject,
            past,
            accounts: FxHashMap::default(),
        }
    }

    fn account(
        &mut self,
        [name, unit, category]: Label,
        is_total: bool,
        value: f64,
    ) -> &mut Account {
        self.accounts.entry(name.into()).or_insert_with(|| {
            let counter = Counter {
                name: name.into(),
                unit: unit.into(),
                category: category.into(),
                is_total,
            };
            let value = if self.past == Past::Counts {
                0.0
            } else {
                value
            };
            Account {
                counter: counter.into(),
                value,
                told_at: None,
            }
        })
    }

    pub fn level(&mut self, label: Label, value: f64, news: &mut Vec<News>) {
        let (subject, time) = (self.subject, clock::now());
        let account = self.account(label, false, value);
        if account.value != value || account.told_at.is_none_or(|told| time >= told + REPEAT_NS) {
            (account.value, account.told_at) = (value, Some(time));
            news.push(News::Reading {
                counter: account.counter.clone(),
                subject,
                time,
                value,
            });
        }
    }

    /// `sum` has grown since some time in the past. The counter appears once it changes.
    pub fn total(&mut self, label: Label, sum: u64, news: &mut Vec<News>) {
        if self.account(label, true, sum as f64).value != sum as f64 {
            self.shown_total(label, sum, news);
        }
    }

    /// The same for a counter that appears even if it stays still.
    pub fn shown_total(&mut self, label: Label, sum: u64, news: &mut Vec<News>) {
        let (subject, time, sum) = (self.subject, clock::now(), sum as f64);
        let account = self.account(label, true, sum);
        // One that goes down has been reset.
        let value = if sum < account.value {
            sum
        } else {
            sum - account.value
        };
        account.value = sum;
        if account.told_at.replace(time).is_none() || value > 0.0 {
            news.push(News::Reading {
                counter: account.counter.clone(),
                subject,
                time,
                value,
            });
        }
    }
}
