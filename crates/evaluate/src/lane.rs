//! The values of one expression for some rows.

use std::rc::Rc;

use brisk_columns::numeric::{self, Decimal};
use brisk_columns::{Dictionary, SELECTED, Vector};

use crate::kernels::{self, merged};
use crate::{Doubt, MOST_ROWS};

/// A mask of any lane's rows.
pub(crate) static ALL: [u8; MOST_ROWS] = [SELECTED; MOST_ROWS];

/// One value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Null,
    Word(i64),
    Decimal(Decimal),
    /// As a table stores it, with any header.
    Image(&'a [u8]),
    /// What a varlena holds after its header.
    Payload(&'a [u8]),
}

#[derive(Clone)]
pub enum Images<'a> {
    Stored(&'a Vector),
    Listed(Rc<[&'a [u8]]>),
    Own(Rc<Dictionary>),
}

impl Images<'_> {
    fn count(&self) -> usize {
        match self {
            Self::Stored(vector) => vector.shape.images(),
            Self::Listed(all) => all.len(),
            Self::Own(all) => all.strings.count(),
        }
    }

    #[inline]
    fn get(&self, word: i64) -> &[u8] {
        match self {
            Self::Stored(vector) => vector.image(word as usize),
            Self::Listed(all) => all[word as usize],
            Self::Own(all) => all.strings.get(word as usize),
        }
    }
}

/// What a lane's words stand for.
#[derive(Clone)]
pub enum Form<'a> {
    /// Themselves. A lane of any type may have this form if all its rows are NULL.
    Words,
    /// Numerics, in units of one `scale`. `shown` has each row's own scale, unless that is the same.
    Decimals { scale: u8, shown: Vec<u8> },
    /// Each word, a NULL's too, is the number of an image.
    Images(Images<'a>),
}

#[derive(Clone)]
pub struct Lane<'a> {
    pub(crate) words: Vec<i64>,
    /// A mask of the rows that are not NULL. It may be empty if that is all.
    pub(crate) present: Vec<u8>,
    /// No word lies outside these, a NULL's included.
    pub(crate) bounds: [i64; 2],
    pub(crate) form: Form<'a>,
}

impl<'a> Lane<'a> {
    /// There are 1 to [`MOST_ROWS`] words.
    pub fn new(words: Vec<i64>, present: Vec<u8>, form: Form<'a>) -> Self {
        Self { bounds: kernels::bounds(&words), words, present, form }
    }

    pub fn nulls(rows: usize) -> Self {
        Self { words: vec![0; rows], present: vec![0; rows], bounds: [0; 2], form: Form::Words }
    }

    pub fn of_vector(vector: &'a Vector, rows: &[u16]) -> Self {
        let form = match vector.shape.scale() {
            _ if !vector.shape.has_values() => return Self::nulls(rows.len()),
            Some(scale) => Form::Decimals { scale, shown: vec![] },
            None if vector.shape.images() > 0 => Form::Images(Images::Stored(vector)),
            None => Form::Words,
        };
        let bounds = vector.shape.bounds();
        Self { words: vector.words(rows), present: vector.presence(rows), bounds, form }
    }

    /// The same value for each row.
    pub fn repeat(item: Item, rows: usize) -> Self {
        let (word, form) = match item {
            Item::Word(word) => (word, Form::Words),
            Item::Decimal(Decimal { units, scale }) => {
                (units, Form::Decimals { scale, shown: vec![] })
            }
            Item::Image(image) => {
                let mut images = Dictionary::default();
                (images.number(image).into(), Form::Images(Images::Own(images.into())))
            }
            Item::Null => return Self::nulls(rows),
            Item::Payload(_) => unreachable!("only a group's key is one"),
        };
        Self { words: vec![word; rows], present: vec![], bounds: [word; 2], form }
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.words.len()
    }

    /// A mask of the rows that are not NULL.
    #[inline]
    pub fn presence(&self) -> &[u8] {
        if self.present.is_empty() { &ALL[..self.rows()] } else { &self.present }
    }

    /// Makes all other rows NULL.
    pub fn keep(&mut self, mask: &[u8]) {
        self.present = merged(self.presence(), mask, |a, b| a & b);
    }

    #[inline]
    pub fn item(&self, row: usize) -> Item<'_> {
        let word = self.words[row];
        match &self.form {
            _ if self.present.get(row) == Some(&0) => Item::Null,
            Form::Words => Item::Word(word),
            &Form::Decimals { scale, ref shown } => Item::Decimal(match shown.get(row) {
                Some(&own) => Decimal { units: word / numeric::power(scale - own), scale: own },
                None => Decimal { units: word, scale },
            }),
            Form::Images(images) => Item::Image(images.get(word)),
        }
    }

    /// That of some of its rows.
    pub(crate) fn gather(&self, rows: &[u16]) -> Self {
        fn some<T: Copy>(all: &[T], rows: &[u16]) -> Vec<T> {
            let rows = if all.is_empty() { &[] } else { rows };
            rows.iter().map(|&row| all[usize::from(row)]).collect()
        }
        let form = match &self.form {
            Form::Decimals { scale, shown } => {
                Form::Decimals { scale: *scale, shown: some(shown, rows) }
            }
            form => form.clone(),
        };
        let (words, present) = (some(&self.words, rows), some(&self.present, rows));
        Self { words, present, bounds: self.bounds, form }
    }

    /// What `convert` makes of each row's image. It may be called for others too, and a NULL gets any of its
    /// results or the default.
    #[inline]
    pub(crate) fn map_images<T: Copy + Default>(
        &self,
        mut convert: impl FnMut(&[u8]) -> T,
    ) -> Vec<T> {
        let Form::Images(images) = &self.form else { return vec![T::default(); self.rows()] };
        if images.count() < self.rows() {
            let all = Vec::from_iter((0..images.count()).map(|it| convert(images.get(it as i64))));
            return self.words.iter().map(|&word| all[word as usize]).collect();
        }
        let own = |(&word, &mask)| if mask == 0 { T::default() } else { convert(images.get(word)) };
        self.words.iter().zip(self.presence()).map(own).collect()
    }

    /// Whether none of its varlenas is compressed or stored elsewhere.
    pub fn is_plain(&self) -> bool {
        let Form::Images(images) = &self.form else { return true };
        let is_plain = |image: &[u8]| numeric::payload(image).is_some();
        // A short dictionary mostly spares a look at each row.
        images.count() < self.rows()
            && (0..images.count()).all(|it| is_plain(images.get(it as i64)))
            || !self.map_images(|image| !is_plain(image)).contains(&true)
    }

    /// Gives numerics or integers the form of decimals, and returns their scale.
    #[inline]
    pub(crate) fn make_decimals(&mut self) -> Result<u8, Doubt> {
        match self.form {
            Form::Decimals { scale, .. } => return Ok(scale),
            Form::Words => self.form = Form::Decimals { scale: 0, shown: vec![] },
            Form::Images(_) => *self = self.read_decimals().ok_or(Doubt)?,
        }
        self.make_decimals()
    }

    fn read_decimals(&self) -> Option<Self> {
        let mut all = self.map_images(Decimal::of_image);
        let present = || all.iter().zip(self.presence()).filter(|it| *it.1 != 0).map(|it| *it.0);
        let scale = present().try_fold(0, |most, it| Some(it?.scale.max(most)))?;
        let nulls = all.iter_mut().zip(&self.present).filter(|it| *it.1 == 0);
        nulls.for_each(|(it, _)| *it = Some(Decimal { units: 0, scale }));
        let (mut words, mut shown) = (Vec::with_capacity(all.len()), Vec::new());
        for it in all.iter().flatten() {
            words.push(it.units.checked_mul(numeric::power(scale - it.scale))?);
        }
        if all.iter().flatten().any(|it| it.scale != scale) {
            shown.extend(all.iter().flatten().map(|it| it.scale));
        }
        Some(Self::new(words, self.present.clone(), Form::Decimals { scale, shown }))
    }

    /// Multiplies all words by a positive number, unless one might overflow.
    #[inline]
    pub(crate) fn multiply(&mut self, factor: i64) -> Result<(), Doubt> {
        if factor != 1 {
            let [low, high] = self.bounds.map(|bound| bound.checked_mul(factor).ok_or(Doubt));
            self.bounds = [low?, high?];
            kernels::map(&mut self.words, |word| word.wrapping_mul(factor));
        }
        Ok(())
    }

    /// Gives the words of two lanes of numerics the same unit, and returns its scale. Their forms stay as they were.
    pub(crate) fn align(&mut self, other: &mut Self) -> Result<u8, Doubt> {
        let scales = [self.make_decimals()?, other.make_decimals()?];
        let scale = scales[0].max(scales[1]);
        self.multiply(numeric::power(scale - scales[0]))?;
        other.multiply(numeric::power(scale - scales[1]))?;
        Ok(scale)
    }

    /// Each row's own scale, for decimals.
    pub(crate) fn shown(&self) -> Vec<u8> {
        match &self.form {
            Form::Decimals { scale, shown } if shown.is_empty() => vec![*scale; self.rows()],
            Form::Decimals { shown, .. } => shown.clone(),
            _ => unreachable!("only decimals have a scale"),
        }
    }

    /// Takes the other lane's value for each selected row. Those are all NULL in this one.
    pub(crate) fn overlay(mut self, mut other: Self, mask: &[u8]) -> Result<Self, Doubt> {
        other.keep(mask);
        if !other.present.contains(&SELECTED) {
            return Ok(self);
        }
        if !self.presence().contains(&SELECTED) {
            return Ok(other);
        }
        let form = match (&self.form, &other.form) {
            (Form::Words, Form::Words) => Form::Words,
            (Form::Images(_), Form::Images(_)) => {
                let mut images = Dictionary::default();
                for lane in [&mut self, &mut other] {
                    lane.words = lane.map_images(|image| images.number(image).into());
                }
                Form::Images(Images::Own(images.into()))
            }
            _ => {
                let scale = self.align(&mut other)?;
                let mut shown = self.shown();
                for ((own, new), &mask) in shown.iter_mut().zip(other.shown()).zip(mask) {
                    *own = *own & !mask | new & mask;
                }
                if shown.iter().all(|&own| own == scale) {
                    shown.clear();
                }
                Form::Decimals { scale, shown }
            }
        };
        kernels::blend(&mut self.words, &other.words, mask);
        let present = merged(self.presence(), &other.present, |a, b| a | b);
        Ok(Self::new(self.words, present, form))
    }
}
