using System.Collections.Concurrent;

namespace Tests;

public sealed class Order
{
    public int Number { get; set; }

    public string Item { get; set; } = "";
}

/// <summary>Programs as MSMQ's users write them, on two nodes with an outage between.</summary>
public sealed class ProgramTests : Fixture
{
    private const string Local = @".\private$\orders";
    private const string Remote = @"FormatName:DIRECT=OS:hq\private$\orders";

    public void An_object_sent_in_a_transaction_crosses_an_outage_and_returns_after_an_abort()
    {
        var (shop, hq) = Pair();
        NodeConnection.Default = hq.Connection;
        using var queue = MessageQueue.Exists(Local) ? new MessageQueue(Local) : MessageQueue.Create(Local, true);
        queue.SetPermissions("Everyone", MessageQueueAccessRights.FullControl);
        True(MessageQueue.Exists(Local));
        hq.Kill();

        NodeConnection.Default = shop.Connection;
        using (var outgoing = new MessageQueue(Remote))
        using (var transaction = new MessageQueueTransaction())
        {
            transaction.Begin();
            outgoing.Send(new Order { Number = 0, Item = "never" }, transaction);
            transaction.Abort();
            transaction.Begin();
            outgoing.Send(new Order { Number = 1, Item = "żółć" }, "first", transaction);
            outgoing.Send(new Order { Number = 2, Item = "tea" }, transaction);
            transaction.Commit();
        }

        shop.Kill();
        shop.Start();
        hq.Start();
        queue.Formatter = new XmlMessageFormatter(new[] { typeof(Order) });

        // More aborts than the queue's retry policy would allow.
        for (var attempt = 0; attempt < 25; attempt++)
        {
            using var transaction = new MessageQueueTransaction();
            transaction.Begin();
            var message = queue.Receive(Patience, transaction);
            Equal(new[] { "first", "shop", "żółć" }, new[] { message.Label, message.SourceMachine, ((Order)message.Body).Item });
        }

        Equal(1, ((Order)queue.Receive(Patience, MessageQueueTransactionType.Single).Body).Number);
        Equal(2, ((Order)queue.Receive(Patience).Body).Number);
        Fails(MessageQueueErrorCode.IOTimeout, () => queue.Receive(TimeSpan.FromMilliseconds(100)));
    }

    public void A_reply_and_a_receipt_are_found_by_their_correlation_id()
    {
        var (shop, hq) = Pair();
        var (requests, replies, receipts) = (hq.Create(Local), shop.Create("replies"), shop.Create("receipts"));
        hq.Kill();
        replies.Send("someone else's");
        var request = new Message("price?")
        {
            ResponseQueue = replies,
            AdministrationQueue = receipts,
            AcknowledgeType = AcknowledgeTypes.PositiveReceive,
        };
        new MessageQueue(Remote).Send(request, MessageQueueTransactionType.Single);

        hq.Start();
        using (var transaction = new MessageQueueTransaction())
        {
            transaction.Begin();
            var received = requests.Receive(Patience, transaction);
            received.ResponseQueue!.Send(new Message("12") { CorrelationId = received.Id }, transaction);
            transaction.Commit();
        }

        Equal("12", replies.ReceiveByCorrelationId(request.Id, Patience).Body);
        Equal(1, replies.GetCount());
        var receipt = receipts.ReceiveByCorrelationId(request.Id, Patience);
        True(receipt is { Acknowledgment: Acknowledgment.Receive, MessageType: MessageType.Acknowledgment });
    }

    public void An_event_driven_receiver_outlasts_a_restart_of_its_node()
    {
        var (_, hq) = Pair();
        using var queue = hq.Create(Local);
        using var seen = new BlockingCollection<int>();
        queue.Formatter = new XmlMessageFormatter(new[] { "System.Int32" });
        queue.ReceiveCompleted += (source, e) =>
        {
            seen.Add((int)((MessageQueue)source).EndReceive(e.AsyncResult).Body);
            ((MessageQueue)source).BeginReceive();
        };
        queue.BeginReceive();
        hq.Kill();
        for (var number = 0; number < 50; number++)
        {
            new MessageQueue(Remote).Send(number);
        }

        hq.Start();
        Eventually(() => seen.Count == 50);
        Equal(Enumerable.Range(0, 50), seen);
    }
}
