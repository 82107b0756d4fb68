//! Laying out source text.

use std::fs;

fn format(text: &str) -> String {
    warploom_dsl::format("test.tile", text).unwrap()
}

const TIDY: &str = r#"// Before the first item.
use std::math::{exp, log};

record Pair { first, second: f32[R, 1] }

/// Its documentation.
kernel k<T: f16 | bf16>(x: T[M, N], bias: T[N]?,
        static rows: 8 | 16 = 8, out y: T[M, N]) {
    tune (A, B) = (1, 2) | (3, 4),
        C = 5;
    where !(A < B) || C > (A);
    grid m in tiles(M, 8),
        n in tiles(N, 8) {  // aligned
        let f = |a, (b, c)| -a - -b * c;
        let (g, h) = (|| 1, | | t.0. 1);
        let z = zeros<f32>[8, 8][.., 0..A + 1].t();
        let w =
            if m.start > 0 {
                Pair { first: 1, second }
            } else {
                // Only a comment is left out of "// text".
                Pair::new(
                    1
                        + 2,
                    (3,),
                    // After the last entry.
                )
            };
        for const i in 0..2 {}
        apply(x, |j| {
            print("a  ,b //", j);
        });
    }
}
// After the last item.
"#;

#[test]
fn spaces_indentation_and_blank_lines_are_made_regular() {
    assert_eq!(format(TIDY), TIDY);
    let flush: String = TIDY.lines().map(|line| format!("\t{} \n", line.trim_start())).collect();
    assert_eq!(format(&format!("\n\n{}\n\n", flush.replace("\t \n", "\n\n\n"))), TIDY);
    assert_eq!(format("fn f <T> ( x :T [ .. ] )->f32{- x . t ( )+1}"), "fn f<T>(x: T[..]) -> f32 { -x.t() + 1 }\n");
    assert_eq!(format("fn f() {\n\n    1// one\n\n}"), "fn f() {\n    1 // one\n}\n");
    assert_eq!([format(""), format("  // alone")], ["", "// alone\n"]);
}

#[test]
fn line_ends_and_a_byte_order_mark_stay() {
    let saved = format!("\u{feff}{}", TIDY.replace('\n', "\r\n"));
    assert_eq!(format(&saved.replace("    ", "\t")), saved);
}

#[test]
fn a_file_that_does_not_parse_is_refused() {
    let refusal = warploom_dsl::format("bad.tile", "fn f() { (1 }").unwrap_err().to_string();
    assert!(refusal.contains("bad.tile:1:13"), "{refusal}");
}

/// The lines of real files are broken at random, with and without comments.
#[test]
fn any_layout_settles_at_once_and_loses_nothing() {
    let visible = |text: &str| text.replace(char::is_whitespace, "");
    let mut random = fastrand::Rng::with_seed(1);
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/std")).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        let code: Vec<&str> = text.lines().filter(|line| !line.contains(['"']) && !line.contains("//")).collect();
        for _ in 0..20 {
            let gaps = [" ", " ", " ", "\t ", "\n", "\n\n\n", " // é {\n", "\n/// (\n\n"];
            let words = code.iter().flat_map(|line| line.split_inclusive([' ', '(', '[', ',']));
            let scrambled: String = words.flat_map(|word| [word, random.choice(gaps).unwrap()]).collect();
            let tidy = format(&scrambled);
            assert_eq!(visible(&tidy), visible(&scrambled));
            assert_eq!(format(&tidy), tidy);
        }
    }
}
