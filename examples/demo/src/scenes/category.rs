//! Pages that depend on many rows: a sale reprices a category while one of its pages is loading.

use std::time::Duration;

use testkit::Server;

use super::both_sides;
use crate::app::{App, FIVE_MINUTES};
use crate::crowd::{Answer, Outcome};
use crate::database::{Database, FIRST_PRICE, Price};
use crate::report::Report;

const CATEGORIES: usize = 10;
const PAGES_EACH: usize = 5;
const ROWS_PER_PAGE: usize = 20;
const SALES: usize = 50;
const DELAY: Duration = Duration::from_millis(2);

/// It shows the sum of its rows' prices.
struct Page {
    key: String,
    rows: Vec<String>,
}

struct Category {
    tag: String,
    pages: Vec<Page>,
}

pub fn play(server: &Server, _: &[String]) -> Report {
    let categories: Vec<_> = (0..CATEGORIES).map(Category::new).collect();
    let [plain, guarded] = both_sides(server, |side| {
        let rows: Vec<_> = categories.iter().flat_map(Category::rows).collect();
        let database = Database::new(&rows, DELAY);
        let [mut reader, mut writer] = [(); 2].map(|()| App::connect(server, side, FIVE_MINUTES));
        let browse = |reader: &mut App, prices: [Price; CATEGORIES]| {
            let all = categories.iter().zip(prices);
            Vec::from_iter(all.flat_map(|(each, price)| each.read(reader, &database, price)))
        };
        let mut prices = [FIRST_PRICE; CATEGORIES];
        browse(&mut reader, prices);
        database.take_counts();
        let sale = |at: usize| {
            let category @ Category { tag, pages } = &categories[at];
            prices[at] -= 1;
            writer.invalidate(&pages[0].key);
            reader.read_tagged(&pages[0].key, Some(tag), || {
                let old_total = database.total(&pages[0].rows);
                database.set_prices(&category.rows(), prices[at], 0);
                writer.purge(tag);
                old_total
            });
            browse(&mut reader, prices)
        };
        let answers = (0..CATEGORIES).cycle().take(SALES).flat_map(sale);
        Outcome::of(answers.collect(), &database)
    });
    Report {
        story: format!(
            "5. {SALES} times, a sale reprices one of {CATEGORIES} categories while one of its \
             {PAGES_EACH} pages is loading, and then all pages are read. The plain side keeps a \
             set of each category's keys. A query takes {DELAY:?}."
        ),
        promises: vec![(
            "only that category's pages are loaded again".into(),
            guarded.queries == SALES * (1 + PAGES_EACH),
        )],
        plain,
        guarded,
    }
}

impl Category {
    fn new(id: usize) -> Self {
        let page = |number| Page {
            key: format!("category-{id}-page-{number}"),
            rows: Vec::from_iter((0..ROWS_PER_PAGE).map(|row| format!("{id}-{number}-{row}"))),
        };
        Self {
            tag: format!("category:{id}"),
            pages: (0..PAGES_EACH).map(page).collect(),
        }
    }

    fn rows(&self) -> Vec<String> {
        let pages = self.pages.iter();
        pages.flat_map(|page| page.rows.clone()).collect()
    }

    /// Reads every page. Each row must show `price`.
    fn read(&self, app: &mut App, database: &Database, price: Price) -> Vec<Answer> {
        let answer = |Page { key, rows }: &Page| {
            let read = || app.read_tagged(key, Some(&self.tag), || database.total(rows));
            Answer::timed(read, Some(price * ROWS_PER_PAGE as Price))
        };
        self.pages.iter().map(answer).collect()
    }
}
