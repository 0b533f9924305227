// A report: the summary page, with its data in the file and no timeline to link to.

import { drawSummary } from "./charts.js";
import { byId } from "./dom.js";
import { on } from "./state.js";

const summary = JSON.parse(byId("data").textContent);
on(["theme"], () => drawSummary(summary, null));
drawSummary(summary, null);
