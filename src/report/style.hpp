#pragma once

#include <string_view>

namespace flashkmeans::report {

inline constexpr std::string_view kStyleSheet = R"css(
:root { color-scheme: light dark; --page: #f5f6f9; --card: #fff; --edge: #e3e6ec; --ink: #171b26; --soft: #5d6678;
        --accent: #4263eb; --good: #17794a; --warn: #a15c00 }
@media screen and (prefers-color-scheme: dark) {
  :root { --page: #0f1218; --card: #181c25; --edge: #2a303d; --ink: #e9ecf2; --soft: #98a1b3;
          --accent: #7c96ff; --good: #55cf91; --warn: #f0b350 }
}
* { box-sizing: border-box; margin: 0 }
body { max-width: 1200px; margin: auto; padding: 28px 24px; background: var(--page); color: var(--ink);
       font: 14px/1.45 Inter, system-ui, -apple-system, "Segoe UI", sans-serif; overflow-wrap: anywhere }
header small { color: var(--accent); font-size: 13px; font-weight: 600 }
h1 { font-size: 26px; font-weight: 650; letter-spacing: -.02em }
h2 { font-size: 15px; font-weight: 600 }
header p, section > p, dt, .tile small, td small, thead { color: var(--soft) }
section > p { margin-bottom: 10px; font-size: 12.5px }
.verdict { margin-left: 8px; padding: 1px 10px; border: 1px solid; border-radius: 99px; font-size: 12.5px;
           font-weight: 550; white-space: nowrap }
.good { color: var(--good) } .warn { color: var(--warn) } .accent { color: var(--accent) }
main { display: grid; gap: 14px; margin-top: 14px }
.tiles { display: flex; flex-wrap: wrap; gap: 14px; margin-top: 20px } .tile { flex: 1 1 140px }
.tile, section { min-width: 0; padding: 14px 18px; border: 1px solid var(--edge); border-radius: 12px;
                 background: var(--card); break-inside: avoid }
.tile dt, .tile small { display: block; font-size: 12.5px; font-weight: 400; letter-spacing: 0 }
.tile dd { font-size: 22px; font-weight: 620; letter-spacing: -.02em }
@media (min-width: 820px) {
  main { grid-template-columns: 1fr 1fr } #projection, #shapes { grid-row: span 2 }
  #clusters, #clusters + #settings, #training + #convergence + #settings { grid-column: span 2 }
}
svg { display: block; width: 100%; overflow: visible }
text { fill: var(--soft); font-size: 11px; font-variant-numeric: tabular-nums }
.grid { stroke: var(--edge) } .mean { stroke: var(--ink); stroke-dasharray: 4 4; opacity: .6 }
.line { fill: none; stroke: var(--accent); stroke-width: 2; stroke-linejoin: round }
.area { fill: var(--accent); opacity: .1 }
.dots, .bars { fill: var(--accent) } .dense { fill-opacity: 0 } .bars { shape-rendering: crispEdges; opacity: .85 }
.dots :hover, .bars :hover { fill: var(--ink); fill-opacity: 1 }
.specks path { stroke: currentColor; stroke-linecap: round; opacity: .55 }
.centroids circle { fill: var(--card); stroke: currentColor; stroke-width: 2.5 }
.centroids text { fill: var(--ink); font-weight: 600; pointer-events: none }
.c0 { color: #4263eb } .c1 { color: #f59f00 } .c2 { color: #12b886 } .c3 { color: #f03e5e } .c4 { color: #9c5cf0 }
.c5 { color: #22b8e6 } .c6 { color: #82c91e } .c7 { color: #f76fb9 } .c8 { color: #f76707 } .c9 { color: #8490a8 }
#clusters { break-inside: auto } .scroll { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 6px 18px 6px 0; text-align: left; white-space: nowrap } thead th { font-weight: 500 }
tbody th, td { border-top: 1px solid var(--edge) } td small { margin-left: 3px; font-size: 12px }
.group { padding-top: 18px; color: var(--accent) } .group::first-letter { text-transform: uppercase }
.bar, .key { background: currentColor; print-color-adjust: exact }
.bar { display: block; height: 3px; border-radius: 2px; color: var(--accent); opacity: .6 }
.key { display: inline-block; width: 10px; height: 10px; margin-right: 8px; border-radius: 3px }
.examples, .traits { min-width: 140px; white-space: normal }
.examples bdi, .traits span { display: inline-block; margin: 1px 0; border-radius: 5px }
.examples bdi { padding: 0 6px; background: var(--page) } .traits span { margin-right: 8px }
.above::before { content: "▲ "; color: var(--good) } .below::before { content: "▼ "; color: var(--warn) }
#settings dl { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: 5px 24px; margin-top: 8px }
.none { padding: 40px 0; text-align: center }
)css";

}  // namespace flashkmeans::report
