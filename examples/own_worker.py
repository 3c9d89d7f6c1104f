"""A program that does the work itself. hermes-es says when it is due, hands each slot out once, and keeps the ledger.

python examples/own_worker.py
hermes-es cron runs
"""

import asyncio

import hermes_es


async def main() -> None:
    async with hermes_es.connect_async() as es:
        if not any(job.name == "crawl" for job in await es.jobs.list()):
            await es.jobs.add("crawl", schedule="every 1s", prompt="Crawl the site.")

        async with es.runs.track("crawl") as run:  # by hand, outside the schedule
            run.output = "warmed up"

        done = 0
        while done < 2:  # a real worker goes on for ever
            for due in await es.runs.claim_due("crawl"):
                async with es.runs.track(due) as run:  # an exception fails the run
                    for _ in range(3):
                        await asyncio.sleep(0.01)
                        await run.progress()  # refused once the run is cancelled, which ends the work
                    run.output = "3 pages crawled"
                done += 1
            await asyncio.sleep(0.1)

        for past in await es.runs.list("crawl", limit=3):
            print(past.status, (await es.runs.output(past.id)).output)


asyncio.run(main())
