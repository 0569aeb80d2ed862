#!/usr/bin/env bash
# A scripted suite. BROKEN is the message with which the test `sum` fails.
cat >"$GATE_OUTPUT/results.xml" <<XML
<testsuite>
<testcase classname="suite" name="gather"/>
<testcase classname="suite" name="rounding"><failure message="off by one"/></testcase>
<testcase classname="suite" name="fp8"><skipped/></testcase>
<testcase classname="suite" name="sum">${BROKEN:+<failure>$BROKEN</failure>}</testcase>
</testsuite>
XML
