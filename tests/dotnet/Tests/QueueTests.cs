using System.Runtime.Serialization;
using System.Text;
using System.Text.Json.Nodes;

namespace Tests;

public sealed class QueueTests : Fixture
{
    public void Errors_have_the_codes_that_programs_catch()
    {
        using var queue = Orders();
        Equal(unchecked((int)0xC00E001B), Throws<MessageQueueException>(() => queue.Peek(TimeSpan.Zero)).ErrorCode);
        Fails(MessageQueueErrorCode.QueueExists, () => MessageQueue.Create(queue.Path));
        Fails(MessageQueueErrorCode.QueueNotFound, () => new MessageQueue(@".\private$\none").Send("x"));
        Fails(MessageQueueErrorCode.QueueNotFound, () => new MessageQueue(@".\private$\none").Receive());
        Fails(MessageQueueErrorCode.IllegalQueuePathName, () => new MessageQueue(@".\public").Send("x"));
        Fails(MessageQueueErrorCode.IllegalFormatName, () => new MessageQueue("FormatName:MULTICAST=x").Send("x"));
        Fails(MessageQueueErrorCode.IllegalQueuePathName, () => MessageQueue.Delete(@"other\private$\orders"));
        Fails(MessageQueueErrorCode.IllegalQueuePathName, () => MessageQueue.Delete("net.msmq://127.0.0.1:1/private/orders"));
        Fails(MessageQueueErrorCode.AccessDenied, () => new MessageQueue(queue.Path, QueueAccessMode.Peek).Receive());
        Fails(MessageQueueErrorCode.TransactionUsage, () => queue.Send("x", new MessageQueueTransaction()));
        Fails(MessageQueueErrorCode.IOTimeout, () => queue.ReceiveById(Guid.NewGuid().ToString(), TimeSpan.Zero));
        Fails(MessageQueueErrorCode.ServiceNotAvailable, () => new MessageQueue("orders", NodeConnection.OfFolder(Folder)).Send("x"));
        Throws<InvalidOperationException>(() => queue.ReceiveById(@"old\17"));
        Throws<InvalidOperationException>(() => MessageQueue.Exists($"FormatName:{queue.FormatName}"));
        Throws<NotSupportedException>(() => queue.SetPermissions("Guest", MessageQueueAccessRights.FullControl, AccessControlEntryType.Deny));
        queue.MaximumQueueSize = 1;
        Fails(MessageQueueErrorCode.InsufficientResources, () => queue.Send(new string('x', 2000)));
        MessageQueue.Delete(queue.Path);
        Fails(MessageQueueErrorCode.QueueDeleted, () => queue.Receive());
    }

    public void Deleting_a_queue_ends_its_first_wait_as_deleted()
    {
        var shop = Shop();
        var waiting = shop.Create("orders").ReceiveAsync();
        Eventually(() => JsonNode.Parse(shop.Run("queue", "show", "orders", "--json"))!["waiting_consumers"]!.GetValue<int>() == 1);
        MessageQueue.Delete("orders");
        Fails(MessageQueueErrorCode.QueueDeleted, () => waiting.GetAwaiter().GetResult());
    }

    public void Exceptions_are_serializable()
    {
        static T Copy<T>(T error)
        {
            var (serializer, stream) = (new DataContractSerializer(typeof(T)), new MemoryStream());
            serializer.WriteObject(stream, error);
            stream.Position = 0;
            return (T)serializer.ReadObject(stream)!;
        }

        Shop();
        var missing = Copy(Throws<MessageQueueException>(() => new MessageQueue("none").Send("x")));
        True(missing is { MessageQueueErrorCode: MessageQueueErrorCode.QueueNotFound, NodeCode: "queue_not_found" });
        Equal("no such item", Copy(new PoisonException("no such item")).Message);
        Equal(new int?[] { 7, null }, new int?[] { 7, null }.Select(line => Copy(new ServiceConfigurationException("app.config", line, "wrong")).Line));
    }

    public void A_correlation_id_in_msmqs_form_ignores_case_and_a_received_body_can_be_written()
    {
        using var queue = Orders();
        var id = $@"{Guid.NewGuid()}\17";
        queue.Send(new Message { CorrelationId = id.ToUpperInvariant(), BodyBytes = [1] });
        var received = queue.ReceiveByCorrelationId(id);
        received.BodyStream.Write([2, 3], 0, 2);
        Equal(new byte[] { 2, 3 }, received.BodyBytes);
    }

    public void Every_property_comes_back()
    {
        using var queue = Orders();
        var sent = new Message
        {
            BodyStream = new MemoryStream([0xFF, 0, 1]),
            Label = "label",
            Priority = MessagePriority.High,
            AppSpecific = -5,
            BodyType = 768,
            Extension = [9],
            CorrelationId = @"any\text",
            TimeToBeReceived = new TimeSpan(3, 1, 2, 3, 4),
            AdministrationQueue = queue,
            AcknowledgeType = AcknowledgeTypes.NotAcknowledgeReceive,
            Group = "till",
            IdempotencyKey = "key",
            Headers = { ["Name"] = "value" },
        };
        static object Seen(Message one) => new object?[]
        {
            one.Id, one.BodyBytes, one.Label, one.Priority, one.AppSpecific, one.BodyType, one.Extension, one.CorrelationId,
            one.TimeToBeReceived, one.TimeToReachQueue, one.AcknowledgeType, one.Group, one.IdempotencyKey, one.Headers,
        };
        queue.Send(sent);
        queue.Send(sent);
        var received = queue.Receive();
        Equal(Seen(sent), Seen(received));
        True((DateTime.Now - received.SentTime).Duration() < Patience);
        Equal(0, queue.GetCount());

        // Its key is spent, and must not swallow it.
        queue.Send(received);
        Equal(1, queue.GetCount());
    }

    public void Formatters_write_what_other_programs_expect()
    {
        using var queue = Orders();
        queue.Send("hello");
        Equal("<?xml version=\"1.0\"?>\r\n<string>hello</string>", Encoding.UTF8.GetString(queue.Receive().BodyBytes));
        queue.Send("read twice");
        var twice = queue.Receive();
        twice.BodyStream.CopyTo(Stream.Null);
        twice.Formatter!.CanRead(twice);
        Equal("read twice", twice.Formatter.Read(twice));
        queue.Send("a\r\nb\u0001");
        Equal("a\r\nb\u0001", queue.Receive().Body);

        queue.Send(new Message(new Order { Number = 1, Item = "tea" }, new JsonMessageFormatter()));
        Throws<InvalidOperationException>(() => _ = queue.Peek().Body);
        Equal("""{"Number":1,"Item":"tea"}""", Encoding.UTF8.GetString(queue.Peek().BodyBytes));
        queue.Formatter = new JsonMessageFormatter(typeof(Order));
        Equal("tea", ((Order)queue.Receive().Body).Item);

        var entities = new Message { BodyBytes = "<!DOCTYPE string [<!ENTITY a 'b'>]><string>&a;</string>"u8.ToArray() };
        True(!new XmlMessageFormatter([typeof(string)]).CanRead(entities));
        Throws<InvalidOperationException>(() => new XmlMessageFormatter().Read(entities));
    }

    public void Enumerators_cursors_and_lookups_walk_a_queue()
    {
        using var queue = Orders();
        queue.SendBatch(Enumerable.Range(0, 600).Cast<object>());
        var all = queue.GetAllMessages();
        Equal(Enumerable.Range(0, 600), all.Select(message => message.Body));
        Equal(599, queue.PeekByLookupId(MessageLookupAction.Last, 0).Body);
        Equal(4, queue.PeekByLookupId(MessageLookupAction.Previous, all[5].LookupId).Body);
        Equal(5, queue.ReceiveByLookupId(all[5].LookupId).Body);
        Equal(7, queue.ReceiveById(all[7].Id).Body);

        using var cursor = queue.CreateCursor();
        Equal(0, queue.Peek(TimeSpan.Zero, cursor, PeekAction.Current).Body);
        Equal(1, queue.Peek(TimeSpan.Zero, cursor, PeekAction.Next).Body);
        Equal(1, queue.Receive(TimeSpan.Zero, cursor).Body);
        Equal(2, queue.Peek(TimeSpan.Zero, cursor, PeekAction.Current).Body);

        using var second = queue.CreateCursor();
        Equal(0, queue.EndPeek(queue.BeginPeek(Patience, second, PeekAction.Current, null, null)).Body);
        Equal(2, queue.EndPeek(queue.BeginPeek(Patience, second, PeekAction.Next, null, null)).Body);
        Equal(2, queue.EndReceive(queue.BeginReceive(Patience, second, null, null)).Body);

        using var messages = queue.GetMessageEnumerator2();
        while (messages.MoveNext() && (int)messages.Current.Body < 10)
        {
            messages.RemoveCurrent();
        }

        Equal(590, queue.GetCount());
        queue.Purge();
        Equal(0, queue.GetCount());
    }

    public void Queues_are_described_and_changed()
    {
        Shop();
        using var queue = MessageQueue.Create(@"SHOP\Private$\Shop/Orders.svc");
        (queue.Label, queue.UseJournalQueue) = ("Orders", true);
        Equal(new[] { "Orders", @"DIRECT=OS:shop\private$\shop/orders.svc" }, new[] { queue.Label, queue.FormatName });
        Equal(new[] { @"private$\shop/orders.svc" }, MessageQueue.GetPrivateQueuesByMachine(".").Select(one => one.QueueName));
        True(queue.CanRead && queue.CanWrite && !new MessageQueue("none").CanWrite);
        queue.Send("x");
        queue.Receive();
        Equal(1, new MessageQueue($@"{queue.Path}\Journal$").GetCount());
    }

    public void A_message_that_is_sent_again_is_possibly_doubled()
    {
        var shop = Shop();
        using var queue = MessageQueue.Create(@".\Private$\orders");
        queue.UseJournalQueue = true;
        queue.Send("x");
        True(!queue.Receive().PossiblyDoubled);
        shop.Run("resend", "orders;journal", "--all");
        True(queue.Receive().PossiblyDoubled);
    }

    public void A_designers_set_up_code_runs_and_a_restriction_is_refused()
    {
        Orders().Dispose();
        using var components = new System.ComponentModel.Container();
        var queue = new MessageQueue { MachineName = ".", QueueName = @"private$\orders", Authenticate = true };
        components.Add(queue);
        var everyone = new Trustee("Everyone");
        queue.SetPermissions(new AccessControlList { new MessageQueueAccessControlEntry(everyone, MessageQueueAccessRights.WriteMessage), new(everyone) });
        Throws<NotSupportedException>(() => queue.SetPermissions(new AccessControlList { new(everyone) { EntryType = AccessControlEntryType.Revoke } }));
        Throws<NotSupportedException>(() => queue.DenySharedReceive = true);
        queue.Send("x");
        Equal(1, new MessageQueue("orders").GetCount());
        components.Dispose();
        Throws<ObjectDisposedException>(() => queue.Send("late"));
    }

    public void The_activex_formatter_carries_text_bytes_and_numbers()
    {
        using var queue = Orders();
        queue.Formatter = new ActiveXMessageFormatter();
        object[] bodies = ["żó", new byte[] { 1, 2 }, -7, 0.5];
        queue.SendBatch(bodies);
        Equal(bodies, queue.GetAllMessages().Select(message => message.Body));
        Equal(new[] { 31, 0x1011, 3, 5 }, queue.GetAllMessages().Select(message => message.BodyType));
        Equal(new byte[] { 0x7C, 1, 0xF3, 0 }, queue.Peek().BodyBytes);
        Throws<InvalidOperationException>(() => queue.Send(new Order()));
    }

    public void A_dead_letter_says_why_and_where_it_was_bound()
    {
        using var queue = Orders();
        queue.DefaultPropertiesToSend.TimeToBeReceived = TimeSpan.FromMilliseconds(50);
        queue.Send("late");
        var dead = new MessageQueue(@".\XactDeadLetter$").Receive(Patience);
        True(dead is { Acknowledgment: Acknowledgment.ReceiveTimeout, DestinationQueue.QueueName: @"private$\orders" });
    }

    public void A_failed_commit_sends_nothing_and_returns_what_it_received()
    {
        using var queue = Orders();
        queue.Send("kept");
        using var transaction = new MessageQueueTransaction();
        transaction.Begin();
        queue.Receive(transaction);
        queue.Send("unsent", transaction);
        new MessageQueue("none").Send("x", transaction);
        Fails(MessageQueueErrorCode.QueueNotFound, transaction.Commit);
        transaction.Abort();

        transaction.Begin();
        Equal(new[] { "kept" }, queue.ReceiveBatch(10, TimeSpan.Zero, transaction).Select(message => message.Body));
        transaction.Abort("no stock");
        Equal("no stock", queue.Peek().LastError);
    }

    public async Task Sends_under_way_together_keep_their_order_and_fail_alone()
    {
        using var queue = Orders();
        var sends = Enumerable.Range(0, 3000).Select(number => (number == 1500 ? new MessageQueue(@"bad\name") : queue).SendAsync(number)).ToList();
        await Task.WhenAny(Task.WhenAll(sends));
        Equal(new[] { 1500 }, Enumerable.Range(0, 3000).Where(number => sends[number].IsFaulted));
        Equal(Enumerable.Range(0, 3000).Except([1500]), (await queue.ReceiveBatchAsync(5000, Patience)).Select(message => message.Body));
    }

    public void A_cancelled_or_closed_wait_ends()
    {
        using var queue = Orders();
        using var cancel = new CancellationTokenSource(100);
        Throws<OperationCanceledException>(() => queue.ReceiveAsync(cancel.Token).GetAwaiter().GetResult());
        var called = new TaskCompletionSource<IAsyncResult>();
        queue.BeginPeek(MessageQueue.InfiniteTimeout, "state", called.SetResult);
        queue.Close();
        Eventually(() => called.Task.IsCompleted);
        Fails(MessageQueueErrorCode.OperationCanceled, () => queue.EndPeek(called.Task.Result));
        Equal("state", called.Task.Result.AsyncState);

        queue.Send("after Close");
        True(queue.Receive() is { Body: "after Close", Recoverable: true, UseDeadLetterQueue: true });
    }

    public void Dispose_stops_a_handler_that_always_begins_again()
    {
        var queue = Orders();
        var stopped = new TaskCompletionSource<ObjectDisposedException>();
        queue.ReceiveCompleted += (_, _) => stopped.SetResult(Throws<ObjectDisposedException>(() => queue.BeginReceive()));
        queue.BeginReceive();
        queue.Dispose();
        Eventually(() => stopped.Task.IsCompleted);
        Throws<ObjectDisposedException>(() => queue.Receive(TimeSpan.Zero));
        Throws<ObjectDisposedException>(() => queue.Peek(TimeSpan.Zero));
        Throws<ObjectDisposedException>(() => queue.Send("late"));
    }
}
