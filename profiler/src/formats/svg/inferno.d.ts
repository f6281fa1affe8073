// What script.js uses of inferno's script, and of names.js, which are beside it in the SVG.

declare const known_font_width: number;
declare const fontsize: number;
declare const fontwidth: number;
declare const searchcolor: string;
declare const searchbtn: Element;
declare const matchedtxt: Element;
declare let searching: number;
declare function reset_search(): void;
declare function orig_save(element: Element, attribute: string): void;
declare function get_params(): Record<string, string>;
declare function parse_params(parameters: Record<string, string>): string;
declare const fitted: typeof import("../html/viewer/names.js").fitted;
