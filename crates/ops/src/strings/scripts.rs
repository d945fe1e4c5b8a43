//! The script that each code point belongs to.

use regex_syntax::hir::{Class, HirKind};

use super::elementwise;
use crate::{OpDef, op};
use base::process::Lazy;
use base::sort::ColdSort;
use base::tensor::DType;
use ir::Kernel;

pub const OPS: &[OpDef] = &[op("UnicodeScript(input: int32) -> (output: int32)", |b, c| {
    let kernel = Kernel::new(|io| {
        io.output()?.iter_mut().zip(io.input(0)?).for_each(|(out, &code)| *out = script(code));
        Ok(())
    });
    elementwise(b, kernel, c.inputs, DType::I32)
})];

/// ISO 15924's name for each of ICU's numbers, or `-` where no character has it.
const SCRIPTS: &str = "\
    zyyy zinh arab armn beng bopo cher copt cyrl dsrt deva ethi geor goth grek gujr guru hani hang hebr hira knda \
    kana khmr laoo latn mlym mong mymr ogam ital orya runr sinh syrc taml telu thaa thai tibt cans yiii tglg hano \
    buhd tagb brai cprt limb linb osma shaw tale ugar - bugi glag khar sylo talu tfng xpeo bali batk - brah cham - \
    - - - egyp - - - hmng hung - java kali - - lepc lina mand - mero nkoo orkh perm phag phnx miao - - - - - - \
    vaii - xsux - - cari - lana lyci lydi olck rjng saur sgnw sund - mtei armi avst cakm - kthi mani phli phlp - \
    prti samr tavt - - bamu lisu - sarb bass dupl elba gran - - mend merc narb nbat palm sind wara - - mroo nshu \
    shrd sora takr tang - hluw khoj tirh aghb mahj ahom hatr modi mult pauc sidd adlm bhks marc newa osge - - - \
    gonm soyo zanb dogr gong maka medf rohg sogd sogo elym hmnp nand wcho chrs diak kits yezi";

const UNKNOWN: i32 = 103;

/// The first and the last code point of each range, with its script, in order. TensorFlow knows Unicode 13.
static RANGES: Lazy<Vec<[i32; 3]>> = Lazy::new(|| {
    let mut ranges = Vec::new();
    for (script, name) in (0..).zip(SCRIPTS.split(' ')).filter(|(_, name)| *name != "-") {
        let class = regex_syntax::parse(&format!(r"[\p{{sc={name}}}&&\p{{age=13.0}}]")).map(|hir| hir.into_kind());
        if let Ok(HirKind::Class(Class::Unicode(class))) = class {
            ranges.extend(class.iter().map(|range| [range.start() as i32, range.end() as i32, script]));
        }
    }
    ranges.cold_sort();
    ranges
});

fn script(code: i32) -> i32 {
    match RANGES.get(RANGES.partition_point(|&[_, last, _]| last < code)) {
        _ if !(0..=char::MAX as i32).contains(&code) => -1,
        Some(&[first, _, script]) if first <= code => script,
        _ => UNKNOWN,
    }
}
