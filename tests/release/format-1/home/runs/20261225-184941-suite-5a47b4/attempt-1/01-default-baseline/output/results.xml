<testsuite>
<testcase classname="suite" name="gather"/>
<testcase classname="suite" name="rounding"><failure message="off by one"/></testcase>
<testcase classname="suite" name="fp8"><skipped/></testcase>
<testcase classname="suite" name="sum"></testcase>
</testsuite>
