"""A LangGraph agent that waits for approval in one Cell and finishes in another.

Run it with `python examples/langgraph_agent.py`. The model is scripted, so it needs no API key.
"""

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, interrupt

from hived_memory import RunMemory, StaleAttemptError
from hived_memory.integrations.langgraph import HivedSaver
from hived_memory.testing import Hive

THREAD: RunnableConfig = {"configurable": {"thread_id": "support"}}


def model(state: MessagesState) -> dict[str, list[AnyMessage]]:
    if isinstance(last := state["messages"][-1], ToolMessage):
        return {"messages": [AIMessage(f"Your order was {last.text}.")]}
    call = {"name": "refund", "args": {"order": 1042}, "id": "call-1"}
    return {"messages": [AIMessage("", tool_calls=[call])]}


def refund(state: MessagesState) -> dict[str, list[AnyMessage]]:
    request = state["messages"][-1]
    assert isinstance(request, AIMessage)
    (call,) = request.tool_calls
    order = call["args"]["order"]
    if not interrupt(f"Refund order {order}?"):
        return {"messages": [ToolMessage("not refunded", tool_call_id=call["id"])]}
    print(f"Refunding order {order}")
    return {"messages": [ToolMessage("refunded", tool_call_id=call["id"])]}


def after_model(state: MessagesState) -> str:
    return "refund" if getattr(state["messages"][-1], "tool_calls", None) else END


def agent(memory: RunMemory) -> CompiledStateGraph[MessagesState]:
    builder = StateGraph(MessagesState)
    builder.add_node(model)
    builder.add_node(refund)
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", after_model)
    builder.add_edge("refund", "model")
    return builder.compile(checkpointer=HivedSaver(memory))


def main() -> None:
    with Hive() as hive:
        run = hive.run()
        with (
            RunMemory.from_bootstrap(hive.bootstrap(run)) as first_cell,
            RunMemory.from_bootstrap(hive.bootstrap(run, attempt=2)) as second_cell,
        ):
            first = agent(first_cell)
            question: MessagesState = {"messages": [HumanMessage("Please refund order 1042.")]}
            first.invoke(question, THREAD)
            print("Attempt 1 asks:", first.get_state(THREAD).interrupts[0].value)

            result = agent(second_cell).invoke(Command(resume=True), THREAD)
            print("Attempt 2 answers:", result["messages"][-1].text)

            try:
                first.update_state(THREAD, {"messages": [HumanMessage("Are you there?")]})
            except StaleAttemptError as refusal:
                print("Attempt 1 is refused:", refusal)


if __name__ == "__main__":
    main()
